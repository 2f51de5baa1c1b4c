"""What a sample is, and in which order samples come.

The path of one batch, from `for batch in Sampler(...)` down to the bytes:

1. `sampler.Sampler.__iter__` claims an epoch from its `cursor.Cursor`.
2. `read_ahead.batches` chooses how to read it: small batches many at a time, costly ones on a thread.
3. `order.Order.indices` computes a batch's sample indices from the seed, the epoch, the batch's number and the rank.
4. `store_reader.StoreReader.start` takes those. `samples[indices]` joins here, from `samples.base`.
5. `index.Index.locate` turns each index into an *anchor*: a step of an episode.
6. A `spec` (`window_spec`, `transition_spec` or `sequence_spec`) turns the anchors into a `plan.Plan`: which rows of
   which fields go under which keys, and which of them are padding.
7. `plan.Plan.read` gathers the rows, by `storage.snapshot.Snapshot.gather`, and adds the masks.
8. Back in the Sampler, `transforms.apply` runs the caller's transform, and the cursor notes the batch as delivered.

For a `Mixture`, `samples.mixing.reader.MixtureReader` stands at step 4. It sends each index down its source's path,
and unites the parts. Both readers are a `reader.SampleReader`, which `samples.base.reader_of` gives for any samples.
"""
