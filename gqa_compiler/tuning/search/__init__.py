"""Proposes knobs with MetaSchedule, and builds each proposal as a candidate."""
