"""Dataset repositories on the Hugging Face Hub, through huggingface_hub.

- `repository.py`: an address, its commits and its files;
- `revision.py`: one commit's files, read by ranges as a bucket's objects are;
- `staging.py`: the next commit, written as a bucket is.
"""
