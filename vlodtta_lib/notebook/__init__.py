"""The Workbook, experiment grids, profiles and papermill execution."""
