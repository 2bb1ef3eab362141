"""Compares folders, to see that nothing in them changed."""


def files_in(folder):
    """Each file's bytes by its relative path, and False for each folder."""
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }
