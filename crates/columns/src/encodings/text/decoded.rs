//! Strings that have been decoded, on their way to Arrow's buffers.

use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_data::MAX_INLINE_VIEW_LEN;
use bytemuck::{Pod, Zeroable};

use crate::kernels::compact;
use crate::strings::StringLayout;

/// Bytes after the last string, so that short ones can be copied in one move of a fixed size.
pub const PADDING: usize = 32;

/// For each length, ones in that many low bytes.
pub const LOW_BYTES: [u128; 17] = {
    let (mut masks, mut len) = ([0; 17], 1);
    while len <= 16 {
        masks[len] = u128::MAX >> (128 - 8 * len);
        len += 1;
    }
    masks
};

/// The shortest string that a view does not hold itself.
const LONG: usize = MAX_INLINE_VIEW_LEN as usize + 1;

/// One of Arrow's views. The compiler moves and masks this as one vector, and a `u128` in halves.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct View([u128; 0], [u32; 4]);

impl View {
    pub fn buffer(views: Vec<Self>) -> Buffer {
        bytemuck::cast_vec::<_, u128>(views).into()
    }
}

/// For each length up to [`LONG`], what its view keeps: the length, and then the text itself or
/// its first four bytes and its offset.
const VIEW_MASKS: [[u32; 4]; LONG + 1] = {
    let (mut masks, mut len) = ([[!0, !0, 0, !0]; LONG + 1], 0);
    while len < LONG {
        let text = LOW_BYTES[len];
        masks[len] = [!0, text as u32, (text >> 32) as u32, (text >> 64) as u32];
        len += 1;
    }
    masks
};

pub struct DecodedStrings {
    /// Where each string starts, from 0, and then where the last one ends.
    pub offsets: Vec<u32>,
    /// The strings end to end, and [`PADDING`] bytes.
    pub padded: Vec<u8>,
}

impl DecodedStrings {
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn bytes(&self) -> &[u8] {
        &self.padded[..self.padded.len() - PADDING]
    }

    pub fn append(&mut self, other: &Self) {
        let end = self.bytes().len();
        self.offsets.reserve_exact(other.len());
        self.offsets.extend(other.offsets[1..].iter().map(|offset| end as u32 + offset));
        self.padded.truncate(end);
        self.padded.reserve_exact(other.padded.len());
        self.padded.extend_from_slice(&other.padded);
    }

    /// The strings at these positions.
    pub fn gather(&self, positions: &[u32]) -> Self {
        let (mut offsets, mut end) = (Vec::with_capacity(positions.len() + 1), 0);
        offsets.push(end);
        offsets.extend(positions.iter().map(|&at| {
            end += self.offsets[at as usize + 1] - self.offsets[at as usize];
            end
        }));
        let mut padded = vec![0; end as usize + PADDING];
        for (&at, &[start, end]) in positions.iter().zip(offsets.array_windows()) {
            let (from, to) = (self.offsets[at as usize] as usize, start as usize);
            match (end - start) as usize {
                ..=PADDING => {
                    padded[to..to + PADDING].copy_from_slice(&self.padded[from..from + PADDING])
                }
                len => padded[to..to + len].copy_from_slice(&self.padded[from..from + len]),
            }
        }
        Self { offsets, padded }
    }

    /// A view of each string, with the bytes as buffer 0.
    pub fn views(&self) -> Vec<View> {
        let padded = &self.padded[..];
        let view = move |&[start, end]: &[u32; 2]| {
            let head: [u32; 4] =
                bytemuck::pod_read_unaligned(&padded[start as usize..start as usize + 16]);
            let len = end - start;
            let last = std::hint::select_unpredictable(len < LONG as u32, head[2], start);
            let mask = VIEW_MASKS[len.min(LONG as u32) as usize];
            View([], [len & mask[0], head[0] & mask[1], head[1] & mask[2], last & mask[3]])
        };
        self.offsets.array_windows().map(view).collect()
    }

    pub fn into_bytes(mut self) -> Buffer {
        self.padded.truncate(self.padded.len() - PADDING);
        self.padded.into()
    }

    /// Arrow's buffers for the strings whose bit is set. Views leave the other strings' bytes in
    /// theirs, as Arrow's own filter does.
    pub(crate) fn into_kept(mut self, keep: &BooleanBuffer, layout: StringLayout) -> Vec<Buffer> {
        if layout == StringLayout::Views {
            let mut views = self.views();
            let count = compact(&mut views, keep.bit_chunks().iter_padded());
            views.truncate(count);
            return vec![View::buffer(views), self.into_bytes()];
        }
        let mut offsets = Vec::with_capacity(self.offsets.len());
        offsets.push(0);
        for (first, last) in keep.set_slices() {
            let (from, to) = (self.offsets[first], offsets[offsets.len() - 1]);
            self.padded.copy_within(from as usize..self.offsets[last] as usize, to as usize);
            offsets.extend(self.offsets[first + 1..=last].iter().map(|end| end - (from - to)));
        }
        self.padded.truncate(offsets[offsets.len() - 1] as usize + PADDING);
        Self { offsets, padded: self.padded }.into_buffers(layout)
    }

    /// Arrow's buffers for these strings.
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
