"""Makes a failed Verdict useful: its wording, a diagnosis, a smaller case and a file to replay."""
