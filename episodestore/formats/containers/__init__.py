"""The kinds of file that several formats are made of.

HDF5, Zarr and npz files all hold named arrays, so their readers share the way from arrays to episodes:

1. `hdf5` and `zarr_arrays` open the arrays as `columns`, and `missing_rows` refuses rows that nobody wrote.
2. Where a file has its episodes end to end, `borders` finds where they begin, and `table` gives out each one's rows.
3. `columnar` makes one episode of its columns, and `column_fields` one field of each column.

Where a file has two readings, `ambiguity` stops the import and prints the command for each.

`image_files`, `mp4`, `parquet`, `pickles` and `protobuf` each read one kind of file, and stand alone.
"""
