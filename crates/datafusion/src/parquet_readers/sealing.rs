//! Encrypts batches on their way to a spill file, with a key that is never stored.

use super::opening::FileRows;
use crate::streams::{BatchStream, batches, compacted};
use datafusion::arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::ipc::{reader::StreamReader, writer::StreamWriter};
use datafusion::common::{exec_datafusion_err, internal_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use futures::StreamExt;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};
use std::sync::Arc;

/// Seals `rows`, which become one binary value for each batch. Also returns what opens those, in the same order.
pub fn sealed(rows: BatchStream) -> Result<(BatchStream, impl FnOnce(FileRows) -> BatchStream)> {
    let secret: [u8; 32] = generate(&SystemRandom::new()).map_err(failed)?.expose();
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &secret).map_err(failed)?);
    let (schema, opening_key) = (rows.schema(), key.clone());
    let sealed = rows.enumerate().map(move |(index, batch)| seal(&batch?, &key, index));
    let opener = move |sealed: FileRows| {
        let open = move |(index, batch): (_, Result<_>)| open(&batch?, &opening_key, index);
        batches(schema, sealed.enumerate().map(open))
    };
    Ok((batches(sealed_schema(), sealed), opener))
}

fn sealed_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("sealed", DataType::LargeBinary, false)]))
}

fn failed(_: ring::error::Unspecified) -> DataFusionError {
    exec_datafusion_err!("could not encrypt or decrypt the spilled columns of an encrypted file")
}

/// A key serves one stream, so the number of a batch is never used twice with it.
fn nonce(index: usize) -> Nonce {
    let mut bytes = [0; NONCE_LEN];
    bytes[..8].copy_from_slice(&(index as u64).to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

fn seal(batch: &RecordBatch, key: &LessSafeKey, index: usize) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(compacted).collect::<Result<_>>()?;
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&RecordBatch::try_new(batch.schema(), columns)?)?;
    let mut bytes = writer.into_inner()?;
    key.seal_in_place_append_tag(nonce(index), Aad::empty(), &mut bytes).map_err(failed)?;
    let value = LargeBinaryArray::from_vec(vec![&bytes]);
    Ok(RecordBatch::try_new(sealed_schema(), vec![Arc::new(value)])?)
}

/// A spill file gives back the batches that it was given, so each has one value.
fn open(sealed: &RecordBatch, key: &LessSafeKey, index: usize) -> Result<RecordBatch> {
    let mut bytes = sealed.column(0).as_binary::<i64>().value(0).to_vec();
    let plain = key.open_in_place(nonce(index), Aad::empty(), &mut bytes).map_err(failed)?;
    let batch = StreamReader::try_new(&*plain, None)?.next();
    Ok(batch.ok_or_else(|| internal_datafusion_err!("a sealed batch is empty"))??)
}

#[cfg(test)]
mod tests {
    use super::*;
    use datafusion::arrow::array::{ArrayRef, StringViewArray};
    use futures::{TryStreamExt, stream};

    #[tokio::test]
    async fn sealed_batches_show_nothing_and_open_to_what_they_were() {
        let secret = "a value that is not for the disk";
        let column: ArrayRef = Arc::new(StringViewArray::from(vec![Some(secret), None]));
        let batch = RecordBatch::try_from_iter([("text", column)]).unwrap();
        let rows = batches(batch.schema(), stream::iter([Ok(batch.clone()), Ok(batch.clone())]));
        let (sealed, open) = sealed(rows).unwrap();
        let sealed: Vec<_> = sealed.try_collect().await.unwrap();

        let bytes =
            Vec::from_iter(sealed.iter().map(|it| it.column(0).as_binary::<i64>().value(0)));
        assert!(!String::from_utf8_lossy(&bytes.concat()).contains(secret));
        assert_ne!(bytes[0], bytes[1]);
        let opened = open(stream::iter(sealed).map(Ok).boxed()).try_collect::<Vec<_>>().await;
        assert_eq!(opened.unwrap(), [batch.clone(), batch]);
    }
}
