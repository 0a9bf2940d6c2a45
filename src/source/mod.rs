//! Bytes or AWS calls to changes.
