//! States for the grouper that show a lost, repeated or reordered row.

use bytemuck::{Pod, Zeroable};
use forebay::buffer::{GroupState, GrouperBuilder, PodState, RecordGrouper};
use forebay::{Account, Result};
use std::fmt::Debug;

pub trait Trace: GroupState + PartialEq + Debug + 'static {
    fn update(&mut self, row: usize);
    fn merge(&mut self, later: Self);
}

pub fn builder<S: Trace>(account: &Account) -> GrouperBuilder<'_, S> {
    RecordGrouper::builder(account, S::merge)
}

/// A hash of the row numbers, which depends on their order.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Digest {
    pub count: u32,
    sum: u32,
}

impl GroupState for Digest {
    const ENCODED_LEN: Option<usize> = PodState::<Self>::ENCODED_LEN;

    fn empty() -> Self {
        PodState::empty().0
    }

    fn heap_bytes(&self) -> usize {
        0
    }

    fn encode(&self, out: &mut Vec<u8>) {
        PodState(*self).encode(out);
    }

    fn decode(bytes: &[u8]) -> forebay::Result<Self> {
        PodState::decode(bytes).map(|state| state.0)
    }
}

impl Trace for Digest {
    fn update(&mut self, row: usize) {
        self.merge(Self { count: 1, sum: row as u32 });
    }

    fn merge(&mut self, later: Self) {
        self.sum = self.sum.wrapping_mul(31u32.wrapping_pow(later.count)).wrapping_add(later.sum);
        self.count += later.count;
    }
}

/// The row numbers themselves.
#[derive(Debug, PartialEq)]
pub struct Rows(pub Vec<u32>);

impl Trace for Rows {
    fn update(&mut self, row: usize) {
        self.0.push(row as u32);
    }

    fn merge(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}

impl GroupState for Rows {
    fn empty() -> Self {
        Self(Vec::new())
    }

    fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<u32>()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(bytemuck::cast_slice(&self.0));
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(Self(bytemuck::pod_collect_to_vec(bytes)))
    }
}
