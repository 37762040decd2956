//! A segment as an entry of an [index](super::index), and its form in a page of that.

use super::index::{CensusTaker, Child, InUse, IndexContext, IndexEntry, PageDraft, TreeTotals};
use super::segment::{DeletedRows, Segment, SegmentChunks, SegmentEntry};
use crate::pool::{IndexPageReader, RECORD_BYTES};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

impl SegmentEntry {
    /// What it keeps in memory while its chunks are spilled and its node of the index is not.
    pub fn index_bytes(&self) -> usize {
        self.heap_bytes() + self.segment.chunks.own.len() * RECORD_BYTES
    }
}

impl IndexEntry for SegmentEntry {
    /// A tree's top goes in the page of the directory that has its partition, with 31 others.
    const TOP_WEIGHT: usize = 2 << 10;
    const SLOT_BYTES: usize = size_of::<(u64, Child<Self>)>();
    /// Damage here costs one partition, as that to a chunk does.
    const PAGE_COPIES: u64 = 1;

    fn totals(&self) -> TreeTotals {
        TreeTotals {
            entries: 1,
            rows: self.rows() as u64,
            deleted_rows: self.deleted_rows() as u64,
            own_bytes: self.segment.own_bytes,
            ..TreeTotals::default()
        }
    }

    fn keys(rows: Range<u64>, _: &TreeTotals) -> RangeInclusive<u64> {
        rows.start..=rows.end - 1
    }

    fn weight(&self) -> usize {
        self.index_bytes()
    }

    fn heap_bytes(&self) -> usize {
        self.segment.charge.bytes() + self.deleted.as_ref().map_or(0, |it| it.charge.bytes())
    }

    fn count(&self, taker: &mut CensusTaker) {
        taker.count_segment(self);
    }

    fn pack(&self, page: &mut PageDraft) -> Result<(), InUse> {
        InUse::unless_sole_owner(&self.segment)?;
        let Segment { rows, chunks, all_notes, notes_len, charge, own_bytes: _ } = &*self.segment;
        let page = &mut page.writer;
        page.put([*rows, *notes_len, chunks.own.len(), chunks.shared.len(), self.deleted_rows()]);
        chunks.own.iter().for_each(|chunk| page.put_chunk(chunk));
        chunks.shared.iter().for_each(|chunk| page.put_shared_chunk(chunk));
        page.put_bytes(all_notes);
        page.put_charge(charge);
        // A bitmap owns nothing on the disk, so it does no harm if something else keeps it.
        if let Some(deleted) = &self.deleted {
            page.put_charge(&deleted.charge);
            #[cfg(feature = "arrow")]
            {
                let mut bitmap = Vec::new();
                deleted.rows.serialize_into(&mut bitmap).expect("a vector takes any bytes");
                page.put_bytes(&bitmap);
            }
        }
        Ok(())
    }

    fn unpack(page: &mut IndexPageReader, _: &Arc<IndexContext>) -> Self {
        let [rows, notes_len, own_chunks, shared_chunks, deleted_rows]: [usize; 5] = page.get();
        let chunks = SegmentChunks {
            own: (0..own_chunks).map(|_| page.chunk()).collect(),
            shared: (0..shared_chunks).map(|_| page.shared_chunk()).collect(),
        };
        let own_bytes = chunks.own_bytes();
        let all_notes = page.bytes().into();
        let segment =
            Segment { rows, chunks, own_bytes, all_notes, notes_len, charge: page.charge() };
        let deleted = (deleted_rows > 0).then(|| DeletedRows {
            count: deleted_rows,
            charge: page.charge(),
            #[cfg(feature = "arrow")]
            rows: roaring::RoaringBitmap::deserialize_from(page.bytes()).expect("we wrote it"),
        });
        Self { segment: Arc::new(segment), deleted: deleted.map(Arc::new) }
    }
}
