//! Stores columns against others of the same segment.
//!
//! Each column is first encoded alone. A [survey](survey) of a sample then proposes pairs, best
//! first, and each is encoded in full and kept only if it is smaller. A base never has a base, so a
//! scan reads at most two columns for one. The pairs that were kept are tried first on the segments
//! that follow, since a survey costs about as much as encoding a few columns.

mod survey;

use arrow_schema::Fields;

use super::encoder::SearchEffort;
use super::encodings::Encoding;
use super::encodings::ints::{self, SearchOptions, difference, lookup};
use super::format::{EncodedColumn, StoredColumn};
use super::image::Image;
use super::numbers;
use super::wire::{Trust, put_bytes};

/// Fewer rows do not repay the search.
const MIN_ROWS: usize = 512;
/// A survey is made for one segment in this many.
const SURVEY_EVERY: usize = 16;
/// A relation must save one part in this many, to be worth reading a second column.
const MIN_SAVING: usize = 10;
/// The proposals that are encoded in full, for one column in one segment.
const ATTEMPTS: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Difference,
    Lookup,
}

#[derive(Clone, Copy)]
struct Pair {
    column: usize,
    base: usize,
    kind: Kind,
}

impl Kind {
    /// The layer of an image that this kind relates, if it has one.
    fn depth(self, image: &Image, is_float: bool) -> Option<usize> {
        match self {
            Self::Lookup => Some(image.ints.layers().count() - 1),
            Self::Difference if !image.direct => None,
            Self::Difference if is_float => (image.ints.encoding == Encoding::Alp).then_some(1),
            Self::Difference => Some(0),
        }
    }
}

/// The pieces of one segment, each encoded alone.
struct Columns<'a> {
    fields: &'a Fields,
    rows: usize,
    pieces: &'a [EncodedColumn],
}

impl Columns<'_> {
    fn image(&self, column: usize) -> Option<Image> {
        let EncodedColumn { own, table, .. } = &self.pieces[column];
        let stored = StoredColumn { bytes: own.clone(), table: table.clone(), base: None };
        Image::open(self.fields[column].data_type(), self.rows, &stored, Trust::Known).ok()?
    }

    fn is_float(&self, column: usize) -> bool {
        self.fields[column].data_type().is_floating()
    }

    /// The column against its base, if that is enough smaller.
    fn relate(&self, Pair { column, base, kind }: Pair) -> Option<EncodedColumn> {
        let (own, other) = (self.image(column)?, self.image(base)?);
        let (depth, base_depth) =
            (kind.depth(&own, self.is_float(column))?, kind.depth(&other, self.is_float(base))?);
        let layer = own.ints.layers().nth(depth)?;
        let values = layer.to_vec(self.rows);
        let against = other.ints.layers().nth(base_depth)?.to_vec(self.rows);
        let float = numbers::float_of(self.fields[column].data_type()).filter(|_| depth == 0);
        let search = SearchOptions::new(SearchEffort::Full.depth())
            .with_float(float)
            .with_valid(own.valid.as_deref());
        let encoded = match kind {
            Kind::Difference => difference::encode(values, against, base_depth as u8, search),
            Kind::Lookup => lookup::encode(values, against, base_depth as u8, search)?,
        };
        let alone = &self.pieces[column];
        if layer.offset + encoded.cost() >= alone.len() - alone.len() / MIN_SAVING {
            return None;
        }
        let mut out = alone.own[..layer.offset].to_vec();
        put_bytes(&mut out, &encoded.bytes);
        // A table belongs to the outermost encoding, which may be the one that was replaced.
        let table = alone.table.clone().filter(|_| depth > 0 || !own.direct);
        Some(EncodedColumn {
            table,
            base: Some(base),
            ..EncodedColumn::new(Encoding::of(&encoded.bytes), out)
        })
    }
}

/// What a writer remembers of its columns' relations.
#[derive(Default)]
pub struct CrossColumnEncoder {
    kept: Vec<Pair>,
    segments_to_survey: usize,
}

impl CrossColumnEncoder {
    /// The heap that is kept between segments, at most.
    pub fn heap_bound(columns: usize) -> usize {
        columns * size_of::<Pair>()
    }

    /// An upper bound on the heap that [`apply`](Self::apply) adds, or `None` if it would do nothing.
    pub fn scratch_bound(&self, rows: usize, columns: usize) -> Option<usize> {
        if rows < MIN_ROWS || columns < 2 {
            return None;
        }
        // Two images with their entries and values, a table with its votes, and the search.
        let keys = lookup::max_keys(rows);
        let search = ints::scratch_bound(keys.max(rows), SearchEffort::Full.depth());
        Some(rows * 32 + keys * 12 + search + survey::scratch_bound(rows, columns))
    }

    /// Replaces the pieces that are smaller against another.
    pub fn apply(&mut self, fields: &Fields, rows: usize, pieces: &mut [EncodedColumn]) {
        let mut proposed = std::mem::replace(&mut self.kept, Vec::with_capacity(pieces.len()));
        if self.segments_to_survey == 0 {
            self.segments_to_survey = SURVEY_EVERY;
            proposed = survey::propose(&Columns { fields, rows, pieces });
        }
        self.segments_to_survey -= 1;
        let (mut is_base, mut attempts) = (vec![false; pieces.len()], vec![0; pieces.len()]);
        for pair in proposed {
            let Pair { column, base, .. } = pair;
            let taken = is_base[column] || pieces[column].base.or(pieces[base].base).is_some();
            if taken || attempts[column] == ATTEMPTS {
                continue;
            }
            attempts[column] += 1;
            if let Some(piece) = (Columns { fields, rows, pieces }).relate(pair) {
                (pieces[column], is_base[base]) = (piece, true);
                self.kept.push(pair);
            }
        }
    }
}
