"""Stores in a bucket. Each module uses the next:

- `folder.py`: a URL, read as a store's folder is;
- `file.py`: one version of an object, cached or read by ranges;
- `bucket.py`: the requests, and their errors;
- `connection.py`: this process's end of the pipe to the client;
- `client.py`: the process that calls obstore.

`hub/` stands in for a bucket where the URL is one of the Hugging Face Hub.
"""
