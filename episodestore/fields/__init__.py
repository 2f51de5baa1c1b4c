"""What a store holds: fields, signatures, their roles, and when two agree."""
