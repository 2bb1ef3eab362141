"""The one definition of sampling. A target supplies only a `Team`.

A row's tokens form a grid, in which token t lies in column t % columns. Many teams first write
the scores, and sum up each column. One team then draws, visiting only the columns that matter.
Nothing is sorted, and no result depends on another row or on timing.
"""
