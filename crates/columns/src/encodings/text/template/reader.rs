//! Reads the template encoding.
//!
//! A read decodes the values of each field for its whole range of rows, and turns them into digits. For each selected row it
//! then copies the template, and writes the fields over that from left to right. Each is stored as a whole word, with
//! the template's bytes after its digits.

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use bytes::Bytes;
use memchr::memmem::Finder;

use super::field::{Alphabet, Field, MAX_DIGITS};
use super::{MAX_FIELDS, MAX_TEMPLATES};
use crate::encodings::Encoding;
use crate::encodings::ints::{self, IntList, ReadContext};
use crate::encodings::lengths::Lengths;
use crate::encodings::mask::RowMask;
use crate::encodings::text::decoded::PADDING;
use crate::encodings::text::reader::PartialAnswers;
use crate::encodings::text::{DecodedStrings, FlatReader, StringRules, open_flat};
use crate::error::Result;
use crate::kernels::{BLOCK, with_simd};
use crate::selection::{Selection, blocks};
use crate::wire::{Cursor, Trust, ensure};

/// The most values whose digits a read holds at once. Any one row has far fewer.
const MAX_VALUES_AT_ONCE: usize = 1 << 17;

/// An open list of strings in the template encoding.
pub struct TemplateReader {
    templates: Templates,
    /// The template of each row.
    codes: IntList,
    /// The fields' lists are hundreds in a log, and a search seldom needs them. So they may be opened late, from `deferred`.
    values: OnceLock<FieldValues>,
    deferred: Option<Bytes>,
    rows: usize,
}

/// The values of all the fields.
struct FieldValues {
    /// One for each field.
    lists: Vec<IntList>,
    /// For each block and for the end, how many values of each field come before it.
    block_positions: Vec<u32>,
    /// The row at which the last read ended, and the same for that. Most reads start there.
    resume: Mutex<(usize, Vec<u32>)>,
    /// The heap that all this takes.
    heap_bytes: usize,
}

struct Templates {
    text: DecodedStrings,
    fields: Vec<Field>,
    /// Each one's fields, end to end.
    slots: Vec<Slot>,
    /// Where each starts in that, and where the last ends.
    slot_offsets: Vec<u32>,
}

/// The digits of some rows' values, field after field.
struct Digits {
    words: Vec<u64>,
    /// Where the next value of each field is among those.
    next: Vec<usize>,
}

/// A field within one template.
#[derive(Clone, Copy)]
struct Slot {
    /// Where it is in a string.
    start: u32,
    end: u32,
    field: u32,
    /// The word of the template that starts with the field, with zeros for the field's own bytes.
    following: u64,
}

impl Templates {
    fn open(cursor: &mut Cursor) -> Result<Self> {
        let count = cursor.count()?;
        ensure((1..=MAX_TEMPLATES).contains(&count), "it has no templates, or too many")?;
        let stored = cursor.length_prefixed()?;
        let list = cursor.read_other(&stored, |cursor| {
            let encoding = Encoding::read(cursor)?;
            let is_allowed = matches!(encoding, Encoding::PackedLengths | Encoding::Zstd);
            ensure(is_allowed, "its encoding is not one for templates")?;
            let any_bytes = StringRules::of(&DataType::Binary).expect("it is a type of strings");
            open_flat(encoding, any_bytes, count, ReadContext::default(), cursor)
        })?;
        let text = list.read(&Selection::all(0..count));
        cursor.count_heap(text.padded.capacity() + 2 * (count + 1) * size_of::<u32>())?;

        let field_count = cursor.count()?;
        ensure(field_count <= MAX_FIELDS, "it has too many fields")?;
        cursor.count_heap(field_count * (size_of::<Field>() + size_of::<IntList>()))?;
        let mut fields = Vec::with_capacity(field_count);
        for _ in 0..field_count {
            fields.push(Field::read(cursor)?);
        }

        let slot_offsets =
            Lengths::open(count, None, cursor)?.extents(&Selection::all(0..count)).offsets;
        let slot_count = slot_offsets[count] as usize;
        ensure(slot_count <= text.bytes().len(), "a field is outside its template")?;
        cursor.count_heap(slot_count * size_of::<Slot>())?;
        let numbers = ints::open_standalone(slot_count, cursor)?.to_vec(slot_count);
        let mut slots = Vec::with_capacity(slot_count);
        for (template, &[first, last]) in slot_offsets.array_windows().enumerate() {
            let mut free = 0..text.get(template).len();
            for &number in &numbers[first as usize..last as usize] {
                let field = usize::try_from(number).ok().and_then(|number| fields.get(number));
                let bytes = field.map_or(0..usize::MAX, |field| field.bytes());
                ensure(
                    free.start <= bytes.start && bytes.end <= free.end,
                    "a field is outside its template",
                )?;
                free.start = bytes.end;
                let word =
                    &text.padded[text.offsets[template] as usize + bytes.start..][..MAX_DIGITS];
                let mut following: [u8; MAX_DIGITS] = word.try_into().expect("it has that length");
                following[..bytes.len()].fill(0);
                let following = u64::from_le_bytes(following);
                slots.push(Slot {
                    start: bytes.start as u32,
                    end: bytes.end as u32,
                    field: number as u32,
                    following,
                });
            }
        }
        Ok(Self { text, fields, slots, slot_offsets })
    }

    #[inline(always)]
    fn slots_of(&self, template: usize) -> &[Slot] {
        &self.slots[self.slot_offsets[template] as usize..self.slot_offsets[template + 1] as usize]
    }

    /// Adds to `counts` how many of the rows with these `codes` have each field, and returns the bytes of their text.
    /// `rows` is scratch: a zero for each template.
    fn count_values(&self, codes: &[u16], rows: &mut [u32], counts: &mut [u32]) -> usize {
        let mut text = 0;
        let mut add = |template: usize, rows: u32| {
            text += self.text.get(template).len() * rows as usize;
            self.slots_of(template).iter().for_each(|slot| counts[slot.field as usize] += rows);
        };
        if rows.len() == 1 {
            add(0, codes.len() as u32);
        } else {
            codes.iter().for_each(|&code| rows[usize::from(code)] += 1);
            for (template, rows) in rows.iter_mut().enumerate().filter(|(_, rows)| **rows > 0) {
                add(template, std::mem::take(rows));
            }
        }
        text
    }

    /// For each template, whether every one of its strings has the `parts` in order, or none has. `None` if its fields decide.
    fn judge_all(&self, parts: &[Finder]) -> Vec<Option<bool>> {
        // With every digit blanked, a template's text is that of all its strings. So it must have each blanked part.
        let mut blanked = self.text.bytes().to_vec();
        for (template, &start) in self.text.offsets[..self.text.len()].iter().enumerate() {
            let text = &mut blanked[start as usize..];
            for slot in self.slots_of(template) {
                text[slot.start as usize..slot.end as usize]
                    .iter_mut()
                    .for_each(|byte| *byte = b'0');
            }
        }
        blank_all_digits(&mut blanked);
        let blank = |part: &Finder| {
            let mut needle = part.needle().to_vec();
            blank_all_digits(&mut needle);
            Finder::new(&needle).into_owned()
        };
        let blanked_parts = Vec::from_iter(parts.iter().map(blank));
        let judge = |(template, &[start, end]): (usize, &[u32; 2])| {
            let text = &blanked[start as usize..end as usize];
            if blanked_parts.iter().any(|part| part.find(text).is_none()) {
                return Some(false);
            }
            self.has_in_fixed_text(template, parts).then_some(true)
        };
        self.text.offsets.array_windows().enumerate().map(judge).collect()
    }

    /// Whether a template has the `parts` in order, outside its fields.
    fn has_in_fixed_text(&self, template: usize, parts: &[Finder]) -> bool {
        let text = self.text.get(template);
        // Look for each part in turn, in the pieces between the fields.
        let slots =
            self.slots_of(template).iter().map(|slot| (slot.start as usize, slot.end as usize));
        let mut parts = parts.iter().peekable();
        let mut from = 0;
        for (piece_end, next_start) in slots.chain([(text.len(), text.len())]) {
            while let Some((part, found)) =
                parts.peek().and_then(|it| Some((*it, it.find(&text[from..piece_end])?)))
            {
                from += found + part.needle().len();
                parts.next();
            }
            from = next_start;
        }
        parts.peek().is_none()
    }
}

/// Writes `0` for each byte that a field can hold.
fn blank_all_digits(text: &mut [u8]) {
    with_simd(
        #[inline(always)]
        || {
            Alphabet::LowerHex.blank_hex_digits(text);
            Alphabet::UpperHex.blank_hex_digits(text);
        },
    );
}

impl FieldValues {
    /// Opens the lists of `rows` rows, which have these `codes`.
    fn open(
        templates: &Templates,
        codes: &IntList,
        rows: usize,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        let heap_before = cursor.heap_bytes();
        let field_count = templates.fields.len();
        let position_count = (rows.div_ceil(BLOCK) + 1).saturating_mul(field_count);
        cursor.count_heap(position_count.saturating_mul(size_of::<u32>()))?;
        let mut block_positions = Vec::with_capacity(position_count);
        let mut counts = vec![0; field_count];
        let mut scratch = vec![0; templates.text.len()];
        let mut block_codes = [0; BLOCK];
        for block in blocks(0..rows) {
            block_positions.extend_from_slice(&counts);
            let block_codes = &mut block_codes[..block.len()];
            codes.read_u16(block.start, block_codes);
            cursor.count_decoded(templates.count_values(block_codes, &mut scratch, &mut counts))?;
        }
        block_positions.extend_from_slice(&counts);
        let mut lists = Vec::with_capacity(field_count);
        for count in counts {
            lists.push(ints::open_standalone(count as usize, cursor)?);
        }
        cursor.count_heap(field_count * size_of::<u32>())?;
        let resume = Mutex::new((0, vec![0; field_count]));
        Ok(Self { lists, block_positions, resume, heap_bytes: cursor.heap_bytes() - heap_before })
    }
}

impl TemplateReader {
    /// Opens a list of `rows` strings, whose id has already been read. Nothing follows it in the bytes of `cursor`.
    pub(in crate::encodings::text) fn open(rows: usize, cursor: &mut Cursor) -> Result<Self> {
        let templates = Templates::open(cursor)?;
        let codes = ints::open_standalone(rows, cursor)?;
        let are_known = !cursor.is_validating() || codes.all_below(rows, templates.text.len());
        ensure(are_known, "a row's template is missing")?;
        cursor.count_heap(size_of::<Self>())?;
        let deferred = cursor.defer_rest();
        let values = match deferred {
            Some(_) => OnceLock::new(),
            None => FieldValues::open(&templates, &codes, rows, cursor)?.into(),
        };
        Ok(Self { templates, codes, values, deferred, rows })
    }

    fn values(&self) -> &FieldValues {
        self.values.get_or_init(|| {
            let bytes = self.deferred.as_ref().expect("they are either open or deferred");
            let mut cursor = Cursor::new(bytes, Trust::Known);
            FieldValues::open(&self.templates, &self.codes, self.rows, &mut cursor)
                .expect("only a valid column is deferred")
        })
    }

    fn codes_of(&self, rows: Range<usize>) -> Vec<u16> {
        self.codes.collect(&Selection::all(rows), |code: u16| code)
    }

    /// How many values of each field come before `row`.
    fn positions_at(&self, row: usize) -> Vec<u32> {
        let field_count = self.templates.fields.len();
        let mut positions =
            self.values().block_positions[row / BLOCK * field_count..][..field_count].to_vec();
        let earlier = self.codes_of(row / BLOCK * BLOCK..row);
        self.templates.count_values(
            &earlier,
            &mut vec![0; self.templates.text.len()],
            &mut positions,
        );
        positions
    }

    /// Appends the strings of `rows`. With `keep`, which has a bit for each, only of those.
    fn append(&self, rows: Range<usize>, keep: Option<BooleanBuffer>, out: &mut DecodedStrings) {
        let Templates { text: templates, fields, .. } = &self.templates;
        let codes = self.codes_of(rows.clone());
        let mut counts = vec![0; fields.len()];
        let mut text =
            self.templates.count_values(&codes, &mut vec![0; templates.len()], &mut counts);
        let value_count: usize = counts.iter().map(|&count| count as usize).sum();
        if value_count > MAX_VALUES_AT_ONCE {
            let middle = rows.start.midpoint(rows.end);
            for half in [rows.start..middle, middle..rows.end] {
                let keep =
                    keep.as_ref().map(|keep| keep.slice(half.start - rows.start, half.len()));
                self.append(half, keep, out);
            }
            return;
        }
        if let Some(keep) = &keep {
            text = keep.set_indices().map(|row| templates.get(codes[row].into()).len()).sum();
        }

        let digits = self.print_fields(rows, &counts, value_count);
        self.write_rows(&codes, keep, digits, text, out);
    }

    /// Decodes the values of `rows`, which have `counts` of each field and `value_count` in all.
    fn print_fields(&self, rows: Range<usize>, counts: &[u32], value_count: usize) -> Digits {
        let mut words = Vec::with_capacity(value_count);
        let mut next = Vec::with_capacity(counts.len());
        let mut values = [0; BLOCK];
        let FieldValues { lists, resume, .. } = self.values();
        let mut resume = resume.lock().unwrap_or_else(PoisonError::into_inner);
        let (row, positions) = &mut *resume;
        if std::mem::replace(row, rows.end) != rows.start {
            *positions = self.positions_at(rows.start);
        }
        for (number, field) in self.templates.fields.iter().enumerate() {
            next.push(words.len());
            let start = positions[number] as usize;
            positions[number] += counts[number];
            for block in blocks(start..start + counts[number] as usize) {
                let values = &mut values[..block.len()];
                lists[number].read_u32(block.start, values);
                with_simd(
                    #[inline(always)]
                    || field.print(values, &mut words),
                );
            }
        }
        Digits { words, next }
    }

    /// Appends a string for each of `codes` that `keep` has. They come to `text` bytes.
    fn write_rows(
        &self,
        codes: &[u16],
        keep: Option<BooleanBuffer>,
        Digits { words: digits, mut next }: Digits,
        text: usize,
        out: &mut DecodedStrings,
    ) {
        let templates = &self.templates.text;
        let mut end = out.bytes().len();
        out.padded.reserve(text);
        // As slices, their addresses stay in registers while the text is written.
        let (digits, next) = (&digits[..], &mut next[..]);
        for (row, &code) in codes.iter().enumerate() {
            let slots = self.templates.slots_of(code.into());
            if keep.as_ref().is_some_and(|keep| !keep.value(row)) {
                slots.iter().for_each(|slot| next[slot.field as usize] += 1);
                continue;
            }
            let len = templates.get(code.into()).len();
            let template = &templates.padded[templates.offsets[usize::from(code)] as usize..];
            out.padded.truncate(end);
            out.padded.extend_from_slice(&template[..len + MAX_DIGITS]);
            let string = &mut out.padded[end..];
            for slot in slots {
                let position = &mut next[slot.field as usize];
                let word = digits[*position] | slot.following;
                *position += 1;
                let start = slot.start as usize;
                string[start..start + MAX_DIGITS].copy_from_slice(&word.to_le_bytes());
            }
            end += len;
            out.offsets.push(end as u32);
        }
        out.padded.resize(end + PADDING, 0);
    }
}

impl FlatReader for TemplateReader {
    fn finish_opening(&self) {
        self.values();
    }

    fn bytes_opened_late(&self) -> usize {
        self.deferred.as_ref().and(self.values.get()).map_or(0, |values| values.heap_bytes)
    }

    fn read(&self, selection: &Selection) -> DecodedStrings {
        let mut out = DecodedStrings::with_capacity(selection.count, 0);
        let Some(keep) = &selection.keep else {
            self.append(selection.rows.clone(), None, &mut out);
            return out;
        };
        // A gap of a block or more between selected rows is not decoded.
        let mut runs = keep.set_slices().peekable();
        while let Some((start, mut end)) = runs.next() {
            while let Some((_, later_end)) = runs.next_if(|&(next, _)| next - end < BLOCK) {
                end = later_end;
            }
            let first = selection.rows.start;
            self.append(first + start..first + end, Some(keep.slice(start, end - start)), &mut out);
        }
        out.padded.shrink_to_fit();
        out
    }

    fn search(&self, parts: &[Finder], rows: Range<usize>) -> Option<PartialAnswers> {
        let verdicts = self.templates.judge_all(parts);
        let codes = self.codes_of(rows);
        let rows_with = |verdict| {
            if !verdicts.contains(&verdict) {
                return BooleanBuffer::new_unset(codes.len());
            }
            let flags_by_code = Vec::from_iter(verdicts.iter().map(|&it| u8::from(it == verdict)));
            let mask = RowMask::from_flags(codes.len(), |rows, flags| {
                for (flag, &code) in flags.iter_mut().zip(&codes[rows]) {
                    *flag = flags_by_code[usize::from(code)];
                }
            });
            mask.bits(0..codes.len())
        };
        Some(PartialAnswers { passes: rows_with(Some(true)), undecided: rows_with(None) })
    }
}
