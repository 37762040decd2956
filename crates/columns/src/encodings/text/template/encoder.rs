//! Finds the templates of a list of strings, and encodes it with them.
//!
//! 1. A string's *shape* is the string with a `0` for each hex digit. A sample shows whether there are few shapes, and
//!    in which case the hex digits are.
//! 2. The rows of one shape share a template. It is noted which of their bytes differ.
//! 3. Each run of digits in which any differ is cut into fields. All else, such as the `e` of a word, stays in the template.
//! 4. The fields' values are read, and each field's are encoded as a list of integers.

use std::ops::Range;

use foldhash::HashMap;

use super::field::{Alphabet, Field, MAX_DIGITS};
use super::{MAX_FIELDS, MAX_TEMPLATES};
use crate::encodings::ints::{self, EncodedInts, SearchOptions};
use crate::encodings::text::{packed_lengths, zstd};
use crate::encodings::{Encoding, dictionary, lengths};
use crate::kernels::BLOCK;
use crate::sampling::sample_positions;
use crate::staging::Interner;
use crate::strings::{PickedStrings, StringRows};
use crate::wire::{put_bytes, put_count, put_length_prefixed};

/// Less text than this does not repay the lists' headers and readers.
const MIN_TEXT_BYTES: usize = 1024;
const SAMPLE_ROWS: usize = 128;
/// The sample looks at only so much of each string.
const SAMPLE_ROW_BYTES: usize = 256;
/// The templates may take at most the text divided by this.
const TEMPLATES_DIVISOR: usize = 8;
/// An open list of integers takes some hundred bytes, so there is at most one for so much text.
const MIN_TEXT_BYTES_PER_FIELD: usize = 256;
/// A run of so few digits stays whole even if its first ones never change. It is then the same field in every template.
const MAX_WHOLE_RUN: usize = 4;
/// The [penalties](crate::encodings::ints::encoded) in bits for writing out one value, and for opening the list of one field.
const VALUE_PENALTY: f64 = 1.;
const FIELD_PENALTY: f64 = 256.;
/// The bit that a hex letter has and a decimal digit lacks.
const LETTER_BIT: u8 = 0x40;

/// Returns an upper bound on the heap that [`encode`] takes for `text` bytes, besides its result, twice the text for
/// the values of its fields, and what it needs for each row.
pub fn scratch_bound(text: usize) -> usize {
    /// For a template or a field: its entries in the lists, which may be half empty.
    const ENTRY_BYTES: usize = 64;

    if text < MIN_TEXT_BYTES {
        return 0;
    }
    let templates_bytes = text / TEMPLATES_DIVISOR;
    let entries =
        templates_bytes.min(MAX_TEMPLATES) + (text / MIN_TEXT_BYTES_PER_FIELD).min(MAX_FIELDS);
    // The shapes are found and the templates compressed before there are values, and so in their room.
    let compressing = zstd::scratch_bound(templates_bytes, MAX_TEMPLATES).saturating_sub(2 * text);
    2 * templates_bytes + entries * ENTRY_BYTES + compressing
}

/// Encodes `strings`, which have `text` bytes. `None` unless that costs under `to_beat`.
pub fn encode(
    strings: PickedStrings,
    text: usize,
    to_beat: usize,
    search: SearchOptions,
) -> Option<EncodedInts> {
    if text < MIN_TEXT_BYTES || to_beat == 0 {
        return None;
    }
    let hex = hex_alphabet_if_few_shapes(strings)?;
    let Shapes { codes, shapes } = Shapes::of(strings, hex, text / TEMPLATES_DIVISOR)?;
    let most_fields = (text / MIN_TEXT_BYTES_PER_FIELD).min(MAX_FIELDS);
    let templates = Templates::of(strings, shapes, hex, most_fields)?;
    // A reader keeps, for each block, where each field has got to.
    let positions_bytes = templates.fields.len() * strings.len().div_ceil(BLOCK) * size_of::<u32>();
    if templates.fields.is_empty() || positions_bytes > text / TEMPLATES_DIVISOR {
        return None;
    }
    let counts = templates.value_counts(&codes);
    let value_count: usize = counts.iter().sum();
    let penalty_bits = value_count as f64 * VALUE_PENALTY + counts.len() as f64 * FIELD_PENALTY;
    let mut out = EncodedInts::new(Encoding::Template, penalty_bits);
    // The scratch allows for values of twice the text.
    if out.cost() >= to_beat || value_count * size_of::<u32>() > 2 * text {
        return None;
    }
    templates.write(search, &mut out.bytes);
    let values = templates.values(strings, &codes, counts);
    put_bytes(&mut out.bytes, &dictionary::encode_codes(codes, search).bytes);
    for values in values {
        if out.cost() >= to_beat {
            return None;
        }
        // Each level of a list takes about as long to read a few values as a block of them.
        let search =
            if values.len() < BLOCK { search.for_positions() } else { search.for_inner_list() };
        put_bytes(
            &mut out.bytes,
            &ints::encode(Vec::from_iter(values.into_iter().map(i64::from)), search).bytes,
        );
    }
    (out.cost() < to_beat).then_some(out)
}

/// The case of hex digits that gives a sample the fewest shapes. `None` if over three quarters of its rows have their own.
fn hex_alphabet_if_few_shapes(strings: PickedStrings) -> Option<Alphabet> {
    let sample = sample_positions(strings.len(), SAMPLE_ROWS);
    let shape_count = |hex: Alphabet| {
        let hasher = foldhash::fast::FixedState::default();
        let mut shape = [0; SAMPLE_ROW_BYTES];
        let mut hashes = Vec::from_iter(sample.clone().map(|row| {
            let string = strings.get(row);
            let shape = &mut shape[..string.len().min(SAMPLE_ROW_BYTES)];
            shape.copy_from_slice(&string[..shape.len()]);
            hex.blank_hex_digits(shape);
            std::hash::BuildHasher::hash_one(&hasher, (string.len(), shape))
        }));
        hashes.sort_unstable();
        hashes.dedup();
        hashes.len()
    };
    let counts = [Alphabet::LowerHex, Alphabet::UpperHex].map(|hex| (shape_count(hex), hex));
    let (count, hex) = counts.into_iter().min_by_key(|&(count, _)| count)?;
    (count <= sample.len() * 3 / 4).then_some(hex)
}

/// The rows that have one shape.
struct Shape {
    first_row: usize,
    /// For each byte, the bits in which any of those rows differs from the first.
    differences: Vec<u8>,
}

struct Shapes {
    /// For each row, the number of its shape.
    codes: Vec<i64>,
    shapes: Vec<Shape>,
}

impl Shapes {
    /// `None` if there are too many, or they have over `most_bytes`.
    fn of(strings: PickedStrings, hex: Alphabet, mut most_bytes: usize) -> Option<Self> {
        let mut numbers = Interner::default();
        let mut found = Self { codes: Vec::with_capacity(strings.len()), shapes: Vec::new() };
        let mut blanked = Vec::new();
        let longest = most_bytes;
        for (row, string) in strings.iter().enumerate() {
            if string.len() > longest {
                return None;
            }
            blanked.clear();
            blanked.extend_from_slice(string);
            hex.blank_hex_digits(&mut blanked);
            let number = numbers.intern(&blanked).ok().filter(|&number| number < MAX_TEMPLATES)?;
            found.codes.push(number as i64);
            let Some(Shape { first_row, differences }) = found.shapes.get_mut(number) else {
                most_bytes = most_bytes.checked_sub(string.len())?;
                found.shapes.push(Shape { first_row: row, differences: vec![0; string.len()] });
                continue;
            };
            let pairs = string.iter().zip(strings.get(*first_row));
            differences.iter_mut().zip(pairs).for_each(|(bits, (own, first))| *bits |= own ^ first);
        }
        Some(found)
    }
}

#[derive(Default)]
struct Templates {
    /// Their text end to end, with zeros for the digits of fields.
    text: Vec<u8>,
    /// Where each starts in that, and where the last ends.
    text_offsets: Vec<i32>,
    fields: Vec<Field>,
    /// The numbers of each one's fields, end to end.
    field_numbers: Vec<u16>,
    /// Where each starts in that, and where the last ends.
    field_offsets: Vec<usize>,
}

impl Templates {
    /// `None` if they have over `most_fields` different fields.
    fn of(
        strings: PickedStrings,
        shapes: Vec<Shape>,
        hex: Alphabet,
        most_fields: usize,
    ) -> Option<Self> {
        let mut found = Self { text_offsets: vec![0], field_offsets: vec![0], ..Self::default() };
        let mut numbers = HashMap::default();
        for Shape { first_row, differences } in shapes {
            let first = strings.get(first_row);
            let start = found.text.len();
            found.text.extend_from_slice(first);
            for field in fields_of(first, &differences, hex) {
                let number = *numbers.entry(field).or_insert_with(|| {
                    found.fields.push(field);
                    found.fields.len() - 1
                });
                if number >= most_fields {
                    return None;
                }
                found.field_numbers.push(number as u16);
                found.text[start..][field.bytes()].fill(b'0');
            }
            found.text_offsets.push(found.text.len() as i32);
            found.field_offsets.push(found.field_numbers.len());
        }
        Some(found)
    }

    fn fields_in(&self, template: usize) -> &[u16] {
        &self.field_numbers[self.field_offsets[template]..self.field_offsets[template + 1]]
    }

    /// How many of the rows with these `codes` have each field.
    fn value_counts(&self, codes: &[i64]) -> Vec<usize> {
        let mut rows = vec![0; self.text_offsets.len() - 1];
        codes.iter().for_each(|&code| rows[code as usize] += 1);
        let mut counts = vec![0; self.fields.len()];
        for (template, rows) in rows.into_iter().enumerate() {
            self.fields_in(template).iter().for_each(|&number| counts[usize::from(number)] += rows);
        }
        counts
    }

    /// The values of each field.
    fn values(&self, strings: PickedStrings, codes: &[i64], counts: Vec<usize>) -> Vec<Vec<u32>> {
        let mut values = Vec::from_iter(counts.into_iter().map(Vec::with_capacity));
        for (string, &code) in strings.iter().zip(codes) {
            for number in self.fields_in(code as usize).iter().map(|&number| usize::from(number)) {
                values[number].push(self.fields[number].value_in(string));
            }
        }
        values
    }

    /// Writes all that comes before the rows' templates.
    fn write(&self, search: SearchOptions, out: &mut Vec<u8>) {
        let search = search.for_inner_list();
        let rows = StringRows::end_to_end(&self.text_offsets, &self.text);
        let all = PickedStrings { strings: &rows, rows: None };
        let text = self.text.len();
        let packed = zstd::encode(all, text, text).unwrap_or_else(|| {
            packed_lengths::encode(all, &lengths::encode(all.lengths(), search), text)
        });
        put_count(out, rows.len());
        put_length_prefixed(out, &packed);
        put_count(out, self.fields.len());
        self.fields.iter().for_each(|field| field.write(out));
        let counts = self.field_offsets.array_windows().map(|[start, end]| (end - start) as i64);
        put_bytes(out, &lengths::encode(counts.collect(), search));
        let numbers = self.field_numbers.iter().map(|&number| number.into());
        put_bytes(out, &ints::encode(Vec::<i64>::from_iter(numbers), search).bytes);
    }
}

/// The fields of the template whose `first` row has these `differences` from the others, from left to right.
fn fields_of(first: &[u8], differences: &[u8], hex: Alphabet) -> Vec<Field> {
    let mut shape = first.to_vec();
    hex.blank_hex_digits(&mut shape);
    let is_fixed = |at: usize| differences[at] == 0;
    let may_be_letter = |at: usize| (first[at] | differences[at]) & LETTER_BIT != 0;
    let is_digit = |at: usize| shape[at] == b'0' && !(is_fixed(at) && may_be_letter(at));

    let mut fields = Vec::new();
    let mut next = 0;
    while let Some(start) = (next..first.len()).find(|&at| is_digit(at)) {
        next = (start..first.len()).find(|&at| !is_digit(at)).unwrap_or(first.len());
        let mut run = start..next;
        while run.len() > MAX_WHOLE_RUN && is_fixed(run.start) {
            run.start += 1;
        }
        for part in parts_of(run).filter(|part| !part.clone().all(is_fixed)) {
            let alphabet = if part.clone().any(may_be_letter) { hex } else { Alphabet::Decimal };
            fields.push(Field { offset: part.start as u32, digits: part.len() as u8, alphabet });
        }
    }
    fields
}

/// Cuts a run of digits into fields. The short one comes first, so that a counter's last digits stay together.
fn parts_of(run: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let first_end = run.start + (run.len() - 1) % MAX_DIGITS + 1;
    (first_end..=run.end)
        .step_by(MAX_DIGITS)
        .map(move |end| end.saturating_sub(MAX_DIGITS).max(run.start)..end)
}
