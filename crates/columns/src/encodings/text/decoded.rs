//! Decoded strings, and their conversion to the buffers of any of Arrow's string types.
//!
//! Every string encoding decodes to a [`DecodedStrings`]: offsets, and the bytes end to end. That
//! is already the layout of `Utf8` and `Binary`. For the other types only the offsets are
//! converted, to 64 bits or to views.
//!
//! The bytes are followed by [`PADDING`]. So the loops here can load or copy a fixed number of
//! bytes from the start of any string, which is much faster than a copy of variable length.

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_data::MAX_INLINE_VIEW_LEN;
use bytemuck::{Pod, Zeroable};

use crate::kernels::{compact, push_some_views};
use crate::strings::StringLayout;

/// How many spare bytes follow the last string. A string of up to this length is copied as one move
/// of this size.
pub const PADDING: usize = 32;

/// For each length from 0 to 16, a mask that keeps that many low bytes of a `u128`.
pub const LOW_BYTES: [u128; 17] = {
    let mut masks = [0; 17];
    let mut len = 1;
    while len <= 16 {
        masks[len] = u128::MAX >> (128 - 8 * len);
        len += 1;
    }
    masks
};

/// The length of the shortest string that does not fit inside its view.
const MIN_OUT_OF_LINE_LEN: usize = MAX_INLINE_VIEW_LEN as usize + 1;

/// One of Arrow's 16-byte views, as four words.
///
/// ```text
/// up to 12 bytes:   length   the text, padded with zeros
/// longer:           length   first 4 bytes   buffer index   offset
/// ```
///
/// The compiler moves and masks this as one vector, where it would handle a `u128` in two halves.
/// The empty array gives it the alignment of a `u128`, so that a `Vec` of them can be cast.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct View([u128; 0], [u32; 4]);

impl View {
    /// Turns `views` into an Arrow buffer without copying them.
    pub fn buffer(views: Vec<Self>) -> Buffer {
        bytemuck::cast_vec::<_, u128>(views).into()
    }
}

/// For each length, which bits of the four words its view keeps. The last mask is for all long
/// strings.
///
/// A short string's mask clears the bytes past its end. A long string's clears the buffer index,
/// since there is only buffer 0.
const VIEW_MASKS: [[u32; 4]; MIN_OUT_OF_LINE_LEN + 1] = {
    let mut masks = [[!0, !0, 0, !0]; MIN_OUT_OF_LINE_LEN + 1];
    let mut len = 0;
    while len < MIN_OUT_OF_LINE_LEN {
        let text = LOW_BYTES[len];
        masks[len] = [!0, text as u32, (text >> 32) as u32, (text >> 64) as u32];
        len += 1;
    }
    masks
};

/// A list of strings, end to end.
pub struct DecodedStrings {
    /// Where each string starts, from 0, and then where the last one ends.
    pub offsets: Vec<u32>,
    /// The strings end to end, followed by [`PADDING`] bytes of any value.
    pub padded: Vec<u8>,
}

/// Copies the first `len` bytes of `from` to `to`, and perhaps more. Both must have [`PADDING`] after those.
#[inline(always)]
pub fn copy_padded(from: &[u8], len: usize, to: &mut [u8]) {
    // With one copy in each arm of an `if`, the compiler would merge them into a call of `memcpy`.
    to[..PADDING].copy_from_slice(&from[..PADDING]);
    if len > PADDING {
        to[PADDING..len].copy_from_slice(&from[PADDING..len]);
    }
}

impl Default for DecodedStrings {
    fn default() -> Self {
        Self { offsets: vec![0], padded: vec![0; PADDING] }
    }
}

impl DecodedStrings {
    /// Returns no strings, with room for so many that have so many bytes.
    pub fn with_capacity(strings: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(strings + 1);
        offsets.push(0);
        let mut padded = Vec::with_capacity(bytes + PADDING);
        padded.resize(PADDING, 0);
        Self { offsets, padded }
    }

    /// Returns one string.
    pub fn get(&self, index: usize) -> &[u8] {
        &self.padded[self.offsets[index] as usize..self.offsets[index + 1] as usize]
    }

    /// Appends these strings of `other`.
    pub fn append_some(&mut self, other: &Self, strings: Range<usize>) {
        let end = self.bytes().len();
        let [from, to] = [strings.start, strings.end].map(|index| other.offsets[index]);
        let ends = &other.offsets[strings.start + 1..=strings.end];
        self.offsets.extend(ends.iter().map(|offset| offset - from + end as u32));
        self.padded.truncate(end);
        self.padded.extend_from_slice(&other.padded[from as usize..to as usize + PADDING]);
    }

    /// Returns the number of strings.
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Returns the strings end to end, without the padding.
    pub fn bytes(&self) -> &[u8] {
        &self.padded[..self.padded.len() - PADDING]
    }

    /// Appends all the strings of `other`.
    pub fn append(&mut self, other: &Self) {
        self.offsets.reserve_exact(other.len());
        self.padded.reserve_exact(other.bytes().len());
        self.append_some(other, 0..other.len());
    }

    /// Returns a copy of the strings at `positions`, which may repeat.
    pub fn gather(&self, positions: &[u32]) -> Self {
        let mut offsets = Vec::with_capacity(positions.len() + 1);
        let mut end = 0;
        offsets.push(end);
        offsets.extend(positions.iter().map(|&at| {
            end += self.offsets[at as usize + 1] - self.offsets[at as usize];
            end
        }));
        let mut padded = vec![0; end as usize + PADDING];
        for (&at, &[start, end]) in positions.iter().zip(offsets.array_windows()) {
            let (from, to) = (self.offsets[at as usize] as usize, start as usize);
            // This may copy too much, but the next string overwrites the excess.
            copy_padded(&self.padded[from..], (end - start) as usize, &mut padded[to..]);
        }
        Self { offsets, padded }
    }

    /// Returns a view of each string, for an array that has these bytes as its buffer 0.
    pub fn views(&self) -> Vec<View> {
        let padded = &self.padded[..];
        let view = move |&[start, end]: &[u32; 2]| {
            let head: [u32; 4] =
                bytemuck::pod_read_unaligned(&padded[start as usize..start as usize + 16]);
            let len = end - start;
            // Short and long strings are often mixed, so both are built with no branch. The last
            // word is more text for a short string, and the offset for a long one.
            let last =
                std::hint::select_unpredictable(len < MIN_OUT_OF_LINE_LEN as u32, head[2], start);
            let mask = VIEW_MASKS[len.min(MIN_OUT_OF_LINE_LEN as u32) as usize];
            View([], [len & mask[0], head[0] & mask[1], head[1] & mask[2], last & mask[3]])
        };
        let mut views = Vec::with_capacity(self.len());
        push_some_views(&self.offsets, padded, &mut views);
        views.extend(self.offsets[views.len()..].array_windows().map(view));
        views
    }

    /// Returns the strings end to end as an Arrow buffer, without copying them.
    pub fn into_bytes(mut self) -> Buffer {
        self.padded.truncate(self.padded.len() - PADDING);
        self.padded.into()
    }

    /// Returns Arrow's buffers for only the strings whose bit in `keep` is set.
    ///
    /// For views, the other strings' bytes stay in the data buffer, as they do after Arrow's own
    /// filter.
    pub(crate) fn into_kept(mut self, keep: &BooleanBuffer, layout: StringLayout) -> Vec<Buffer> {
        if layout == StringLayout::Views {
            let mut views = self.views();
            let count = compact(&mut views, keep.bit_chunks().iter_padded());
            views.truncate(count);
            return vec![View::buffer(views), self.into_bytes()];
        }
        let mut offsets = Vec::with_capacity(self.offsets.len());
        offsets.push(0);
        // Move each run of kept strings down over the gaps, in place.
        for (first, last) in keep.set_slices() {
            let (from, to) = (self.offsets[first], offsets[offsets.len() - 1]);
            self.padded.copy_within(from as usize..self.offsets[last] as usize, to as usize);
            offsets.extend(self.offsets[first + 1..=last].iter().map(|end| end - (from - to)));
        }
        self.padded.truncate(offsets[offsets.len() - 1] as usize + PADDING);
        Self { offsets, padded: self.padded }.into_buffers(layout)
    }

    /// Returns Arrow's buffers for all the strings, in `layout`.
    pub(crate) fn into_buffers(mut self, layout: StringLayout) -> Vec<Buffer> {
        let index = match layout {
            StringLayout::Offsets => std::mem::take(&mut self.offsets).into(),
            StringLayout::LargeOffsets => {
                Buffer::from_vec(self.offsets.iter().map(|&it| i64::from(it)).collect())
            }
            StringLayout::Views => View::buffer(self.views()),
            StringLayout::Fixed(_) => return vec![self.into_bytes()],
        };
        vec![index, self.into_bytes()]
    }
}
