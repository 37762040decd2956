//! Raw bytes and records.
