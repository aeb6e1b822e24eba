"""From the run folders of a sweep to tables, with the published figures beside ours."""
