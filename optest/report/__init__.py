"""The support matrix: gathered from a run, stored as JSON, shown as text or Markdown."""
