//! The types of value that a keyed cache holds, as bytes.

use crate::error::Result;
use bytes::Bytes;

/// A type that can be the value of a [`KeyedCache`](crate::KeyedCache): `Bytes`, or with the `arrow` feature
/// a `RecordBatch` of any schema.
pub trait CacheValue: StoredForm {}

/// Other crates cannot name this, and so cannot implement [`CacheValue`].
pub trait StoredForm: Sized {
    /// Part of each entry's id, and so of the folder's format.
    const TAG: u8;

    fn to_stored(&self) -> Result<Bytes>;

    /// The value points into `stored`.
    fn from_stored(stored: Bytes) -> Result<Self>;
}

impl CacheValue for Bytes {}

impl StoredForm for Bytes {
    const TAG: u8 = 0;

    fn to_stored(&self) -> Result<Bytes> {
        Ok(self.clone())
    }

    fn from_stored(stored: Bytes) -> Result<Self> {
        Ok(stored)
    }
}

#[cfg(feature = "arrow")]
mod batches {
    use super::*;
    use crate::arrow::array::RecordBatch;
    use crate::arrow::ipc::{reader::StreamDecoder, writer::StreamWriter};
    use crate::error::{Error, ErrorKind};

    impl CacheValue for RecordBatch {}

    /// An Arrow IPC stream of the one batch.
    impl StoredForm for RecordBatch {
        const TAG: u8 = 1;

        fn to_stored(&self) -> Result<Bytes> {
            let mut writer = StreamWriter::try_new(Vec::new(), self.schema_ref())?;
            writer.write(self)?;
            Ok(writer.into_inner()?.into())
        }

        fn from_stored(stored: Bytes) -> Result<Self> {
            let batch = StreamDecoder::new().decode(&mut stored.into())?;
            batch.ok_or_else(|| Error::new(ErrorKind::Corrupt, "a cached batch is cut short"))
        }
    }
}
