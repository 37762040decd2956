//! Chooses the encoding of each piece, by the size that it would have.

use super::encodings::{
    Domain, Plan, alp, bit_packed, constant, dictionary, onpair, packed_lengths, plain, validity,
};
use super::piece::Piece;
use super::strings::{Form, MAX_TEXT, Strings};
use super::{Layout, numbers};
use crate::arrow::array::{Array, ArrayRef};
use crate::arrow::schema::DataType;
use crate::error::{Error, ErrorKind, Result};

/// An encoding must save one part in this many, to be worth giving up reads without a copy.
const MIN_SAVING: usize = 16;

/// Encodes one column, segment after segment.
pub(crate) struct Encoder {
    data_type: DataType,
    layout: Layout,
    onpair: onpair::Trainer,
}

impl Encoder {
    pub(crate) fn new(data_type: &DataType, layout: Layout) -> Self {
        Self { data_type: data_type.clone(), layout, onpair: onpair::Trainer::default() }
    }

    /// An upper bound on the heap that [`encode`](Self::encode) adds while it runs, its result
    /// included. It is far lower for [`Layout::Plain`], which copies nothing.
    pub(crate) fn scratch_bound(&self, array: &dyn Array) -> usize {
        let data = array.to_data();
        let headers = plain::scratch_bound(&data);
        if !self.compacts(array) {
            return headers;
        }
        let (rows, plain_len) = (array.len(), plain::write(&data).len());
        let mut plans = 0;
        if numbers::covers(&self.data_type) {
            let floats = if self.data_type.is_floating() { alp::scratch_bound(rows) } else { 0 };
            plans = rows * size_of::<i64>() + dictionary::number_scratch_bound(rows) + floats;
        }
        if let Some(strings) = wide_strings(array) {
            let text = strings.text_bytes().min(plain_len);
            let lengths = rows * size_of::<u32>() + bit_packed::scratch_bound(rows);
            let tokens = lengths + onpair::scratch_bound(text);
            let search = dictionary::string_scratch_bound(rows);
            plans = plans.max(search.max(tokens));
        }
        // The best piece so far is dropped before a better one is written.
        headers + plain_len + validity::scratch_bound(rows) + plans
    }

    /// The heap kept between segments. Replacing the encoder at any time gives it up.
    pub(crate) fn heap_bytes(&self) -> usize {
        self.onpair.heap_bytes()
    }

    /// A plain piece holds all of the array's buffers: it is staging that trims a slice.
    pub(crate) fn encode(&mut self, array: &ArrayRef) -> Result<Piece> {
        let array = array.as_ref();
        if array.data_type() != &self.data_type {
            let message = format!("a column of {} was given {}", self.data_type, array.data_type());
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        let plain = plain::write(&array.to_data());
        if !self.compacts(array) {
            return Ok(plain);
        }
        let worthwhile = plain.len() - plain.len() / MIN_SAVING;
        let to_beat = worthwhile.saturating_sub(2 + validity::size(array));
        let mut contest = Contest { array, to_beat, best: None };
        if let Some(values) = numbers::widen(array) {
            contest.numbers(&values);
        } else if let Some(strings) = wide_strings(array) {
            contest.strings(&strings, plain.len(), &mut self.onpair);
        }
        Ok(contest.best.unwrap_or(plain))
    }

    fn compacts(&self, array: &dyn Array) -> bool {
        self.layout == Layout::Compact
            && (1..=u32::MAX as usize).contains(&array.len())
            && (numbers::covers(&self.data_type) || Form::of(&self.data_type).is_some())
    }
}

/// The array as strings, unless every array of its type can be numbers.
fn wide_strings(array: &dyn Array) -> Option<Strings<'_>> {
    let narrow = array.data_type().primitive_width().is_some_and(|width| width <= 8);
    if narrow { None } else { Strings::of(array) }
}

/// The smallest encoding of one array so far.
struct Contest<'a> {
    array: &'a dyn Array,
    /// The size of the values that the next plan must get under.
    to_beat: usize,
    best: Option<Piece>,
}

impl Contest<'_> {
    fn numbers(&mut self, values: &[i64]) {
        if values.iter().all(|value| *value == values[0]) {
            return self.enter(&constant::Number(values[0]), Domain::Numbers);
        }
        let packed = bit_packed::Packing::new(values);
        let alp = alp::plan(self.array.data_type(), values);
        let mut best: &dyn Plan = &packed;
        if let Some(alp) = alp.as_ref().filter(|alp| alp.size() < best.size()) {
            best = alp;
        }
        let dictionary = dictionary::plan_numbers(values, best.size().min(self.to_beat));
        if let Some(dictionary) = dictionary.as_ref().filter(|plan| plan.size() < best.size()) {
            best = dictionary;
        }
        self.enter(best, Domain::Numbers);
    }

    fn strings(&mut self, strings: &Strings, plain_len: usize, onpair: &mut onpair::Trainer) {
        let domain = Domain::Strings;
        let first = strings.get(0);
        if first.len() <= MAX_TEXT && strings.iter().all(|string| string == first) {
            return self.enter(&constant::String(first), domain);
        }
        // Views can share their bytes. Only a dictionary keeps them shared when they are decoded.
        let text = strings.text_bytes();
        let shared = text > plain_len;
        let max_entries = if shared { strings.len() } else { strings.len() / 2 };
        if let Some(dictionary) = dictionary::plan_strings(strings, max_entries) {
            self.enter(&dictionary, domain);
        }
        if shared || text > MAX_TEXT {
            return;
        }
        let verbatim = packed_lengths::Verbatim::new(strings, None);
        let to_beat = verbatim.size().min(self.to_beat);
        if let Some(tokens) = onpair.plan(strings, verbatim.lengths(), to_beat) {
            self.enter(&tokens, domain);
        }
        self.enter(&verbatim, domain);
    }

    /// Writes the plan out if it is the smallest yet.
    fn enter(&mut self, plan: &dyn Plan, domain: Domain) {
        let size = plan.size();
        if size < self.to_beat {
            self.best = None;
            let mut piece = Piece::new(plan.encoding(), 1 + validity::size(self.array) + size);
            piece.out().push(domain as u8);
            validity::write(self.array, piece.out());
            plan.write(piece.out());
            self.to_beat = size;
            self.best = Some(piece);
        }
    }
}
