//! What the values that have made a round trip prove about later values of their type.
//!
//! A *position* is a path into the type, such as "the elements of the second field of the third
//! variant". A profile is the tree of positions that those values had. It *covers* a value if, at
//! each of that value's positions:
//!
//! 1. an earlier value had the same kind of node, so `Deserialize` is known to cope with it; and
//! 2. either earlier values had the very same content there, or they had two different contents.
//!
//! The second rule is for a field that `Deserialize` does not read. That passes a round trip while
//! it holds its default, but it cannot pass with two different contents.

use super::fingerprint::content_hash;
use crate::wire::{Node, Objection, Observer, Part, walk};
use serde::Serialize;

/// Bounds a profile's memory, since a recursive type has no end of positions. Values that reach
/// beyond these are never covered.
const MAX_POSITIONS: usize = 2048;

#[derive(Default)]
pub(super) struct Profile {
    root: Position,
    /// How many positions there are below the root.
    positions: usize,
}

#[derive(Default)]
struct Position {
    /// `None` until a value has had this position.
    kind: Option<Kind>,
    /// The hash of the one content that has been seen here, or `None` once there were two.
    only_content: Option<u64>,
    /// By the index of a variant, or by [`child_index`].
    children: Vec<Position>,
}

/// The shape of a node, without its content.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Enum,
    /// The number of fields counts, since a tuple that leaves one out shows in no other way.
    Record {
        fields: usize,
    },
    Unit,
    Bool,
    Signed,
    Unsigned,
    Float,
    Char,
    Text,
    Bytes,
    Option,
    Sequence,
    Map,
}

impl Kind {
    #[inline(always)]
    fn of(node: Node<'_>) -> Self {
        match node {
            Node::Record { fields } => Self::Record { fields },
            Node::Unit => Self::Unit,
            Node::Bool(_) => Self::Bool,
            Node::Signed(_) => Self::Signed,
            Node::Unsigned(_) => Self::Unsigned,
            Node::Float(_) => Self::Float,
            Node::Char(_) => Self::Char,
            Node::Text(_) | Node::Formatted(_) => Self::Text,
            Node::Bytes(_) => Self::Bytes,
            Node::Option { .. } => Self::Option,
            Node::Sequence { .. } => Self::Sequence,
            Node::Map { .. } => Self::Map,
        }
    }
}

/// Which child of a position a part belongs to. All the elements of a sequence share one.
#[inline]
fn child_index(part: Part) -> usize {
    match part {
        Part::Content | Part::Element | Part::MapKey => 0,
        Part::MapValue => 1,
        Part::Field { position, .. } => position,
    }
}

/// The objection that ends a walk early. No user sees it, so it gives no reason.
#[cold]
fn not_covered() -> Objection {
    Objection::new("")
}

impl Profile {
    /// Whether `value` needs no round trip of its own. Costs a few comparisons for each node.
    #[inline]
    pub fn covers<T: Serialize>(&self, value: &T) -> bool {
        walk(value, Matcher(&self.root)).is_ok()
    }

    /// Learns from a value that has made a round trip.
    #[cold]
    pub fn add<T: Serialize>(&mut self, value: &T) {
        // What is learnt before the walk ends early is still true, and the rest stays uncovered.
        let _ = walk(value, Learner { position: &mut self.root, positions: &mut self.positions });
    }

    pub fn heap_bytes(&self) -> usize {
        self.positions * size_of::<Position>()
    }
}

/// Compares a value with a position.
///
/// This runs for every node of every value. Its methods are forced inline, so that the kind of each
/// node is a constant and the comparisons can leave a loop over elements.
struct Matcher<'a>(&'a Position);

impl Matcher<'_> {
    /// `content` is called only where it matters, since it may have to hash a long text.
    #[inline(always)]
    fn expect(&self, kind: Kind, content: impl FnOnce() -> u64) -> Result<(), Objection> {
        let is_known = self.0.kind == Some(kind);
        if is_known && self.0.only_content.is_none_or(|only| only == content()) {
            Ok(())
        } else {
            Err(not_covered())
        }
    }

    #[inline(always)]
    fn child(&self, index: usize) -> Result<Self, Objection> {
        self.0.children.get(index).map(Matcher).ok_or_else(not_covered)
    }
}

impl Observer for Matcher<'_> {
    const IS_HUMAN_READABLE: bool = false;

    #[inline(always)]
    fn variant(self, index: u32, _: &'static str) -> Result<Self, Objection> {
        self.expect(Kind::Enum, || index.into())?;
        self.child(index as usize)
    }

    #[inline(always)]
    fn node(&mut self, node: Node<'_>) -> Result<(), Objection> {
        self.expect(Kind::of(node), || content_hash(node))
    }

    #[inline(always)]
    fn part<T: Serialize + ?Sized>(&mut self, part: Part, value: &T) -> Result<(), Objection> {
        walk(value, self.child(child_index(part))?)
    }

    fn skipped_field(&mut self, _: &'static str) -> Result<(), Objection> {
        Err(not_covered())
    }
}

/// Adds a value to a position.
struct Learner<'a> {
    position: &'a mut Position,
    /// The profile's count of positions, which [`MAX_POSITIONS`] bounds.
    positions: &'a mut usize,
}

impl Learner<'_> {
    /// Notes that a value had this kind and content at the current position.
    fn record(&mut self, kind: Kind, content: impl FnOnce() -> u64) -> Result<(), Objection> {
        let position = &mut *self.position;
        match position.kind {
            None => {
                position.kind = Some(kind);
                position.only_content = Some(content());
            }
            Some(known) if known == kind => {
                position.only_content.take_if(|only| *only != content());
            }
            // A hand-written `Serialize` chooses between kinds here, by a rule that we cannot know.
            Some(_) => return Err(not_covered()),
        }
        Ok(())
    }

    /// Makes sure that there is a child with this index.
    fn make_child(&mut self, index: usize) -> Result<(), Objection> {
        let children = &mut self.position.children;
        let missing = index.saturating_add(1).saturating_sub(children.len());
        if missing > MAX_POSITIONS - *self.positions {
            return Err(not_covered());
        }
        *self.positions += missing;
        children.reserve_exact(missing);
        children.resize_with(children.len() + missing, Position::default);
        Ok(())
    }
}

impl Observer for Learner<'_> {
    const IS_HUMAN_READABLE: bool = false;

    fn variant(mut self, index: u32, _: &'static str) -> Result<Self, Objection> {
        self.record(Kind::Enum, || index.into())?;
        self.make_child(index as usize)?;
        let position = &mut self.position.children[index as usize];
        Ok(Self { position, positions: self.positions })
    }

    fn node(&mut self, node: Node<'_>) -> Result<(), Objection> {
        self.record(Kind::of(node), || content_hash(node))
    }

    fn part<T: Serialize + ?Sized>(&mut self, part: Part, value: &T) -> Result<(), Objection> {
        let index = child_index(part);
        self.make_child(index)?;
        let position = &mut self.position.children[index];
        walk(value, Learner { position, positions: self.positions })
    }

    fn skipped_field(&mut self, _: &'static str) -> Result<(), Objection> {
        Err(not_covered())
    }
}
