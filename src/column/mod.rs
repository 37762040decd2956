//! Arrow arrays to bytes and back.
