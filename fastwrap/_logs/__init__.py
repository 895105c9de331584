"""Files that a run leaves behind: monitor logs, plots and videos."""
