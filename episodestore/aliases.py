"""Names for the types that every layer uses."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: A NumPy array of any dtype.
Array = NDArray[Any]
Dtype = np.dtype[Any]
#: What a caller may give for a path.
PathLike = str | os.PathLike[str]
#: A value that JSON can hold. Its shape is the user's, or a file's, so it is checked where it is used.
Json = Any
#: The attributes of a store or an episode.
Attrs = dict[str, Json]
