"""The JSON API under `/api/v1`. It runs in the web process, behind the page's access control."""
