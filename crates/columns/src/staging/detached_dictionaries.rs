//! Dictionaries that a buffer keeps once, apart from the blocks that use them.
//!
//! An ordered dictionary must come back whole, and the rows of one block may well use most of any other.
//! A copy in each block would cost its size again for every few rows, so the blocks hold only the keys:
//!
//! 1. [`keep`](DetachedDictionaries::keep) finds each dictionary of a batch among those that are kept,
//!    or adds it, and gives their [ids](DictionaryIds).
//! 2. [`DictionaryIds::detach`] replaces those dictionaries with their keys, which are then staged
//!    as plain integers. The block stores the ids beside them.
//! 3. [`attach`](DetachedDictionaries::attach) makes dictionaries of the keys again. Every batch that
//!    comes out shares the one list of values.
//!
//! A dictionary that is tiny, or that there is no room to keep, gets no id. It stays in its column,
//! and is staged with the rows.
//!
//! Rows share a block only if their ids are the same. Unordered dictionaries that stay in their columns
//! can always be merged, so they get an id only when enough rows have come to pay for it, and for the
//! blocks that the change of ids cuts short.
//!
//! [Detachable](is_detachable) fields may be nested at any depth. Every function here walks a column's
//! type depth first, so the n-th such field that it meets belongs to the n-th id.

use std::sync::{Arc, Weak};

use arrow_array::{Array, ArrayRef, make_array};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields};

use super::categories::{Categories, CommonStart};
use crate::error::{Error, ErrorKind, Result};
use crate::fields::{any_field, child_fields, is_ordered_dictionary, with_child_fields};
use crate::unchecked;

/// A dictionary of up to this many bytes stays in its blocks, where it takes about what a column's
/// headers do, and can merge with the next.
const MAX_ATTACHED_BYTES: usize = 256;
/// The most dictionaries that are kept for one field. Each batch may be compared with them all.
const MAX_KEPT: usize = 16;
/// The fewest rows between two changes of an unordered field's id, other than to [`ATTACHED`].
const MIN_ROWS_FOR_AN_ID: usize = 4096;
/// The id of a dictionary that stays in its column.
const ATTACHED: u8 = u8::MAX;

/// The dictionaries of one schema. A clone shares their values.
///
/// An id stays valid for good: its dictionary is only ever replaced by one that starts with the same
/// values.
#[derive(Clone)]
pub struct DetachedDictionaries {
    fields: Fields,
    /// One for each detachable field.
    kept: Vec<FieldDictionaries>,
    /// The answer for the last batch, which a shuffle asks for again for each of its partitions.
    last: Option<KnownBatch>,
}

#[derive(Clone)]
struct FieldDictionaries {
    /// A list of no values, which has their type.
    empty: Categories,
    by_id: Vec<Categories>,
    /// `None` if the field is ordered.
    unordered: Option<IdInUse>,
}

/// The id that an unordered field's last batch got.
#[derive(Clone, Copy)]
struct IdInUse {
    id: u8,
    /// The rows that have come since it changed.
    rows: usize,
}

#[derive(Clone)]
struct KnownBatch {
    /// The columns that have a detachable field, with their positions. The weak references stop their
    /// addresses from being reused, and keep none of their buffers alive.
    columns: Vec<(usize, Weak<dyn Array>)>,
    ids: DictionaryIds,
}

/// Which of the [`DetachedDictionaries`] some rows use. A clone is cheap.
#[derive(Clone)]
pub struct DictionaryIds {
    /// One for each detachable field.
    ids: Arc<[u8]>,
    /// The schema's fields, with keys in place of each dictionary that has an id.
    stored_fields: Fields,
    /// The columns that have a detachable field, with their positions.
    detachable_columns: Arc<[(usize, FieldRef)]>,
}

/// The memory that [`DetachedDictionaries::keep`] wants for one dictionary.
#[derive(Clone, Copy, Debug)]
pub struct DictionaryRequest {
    /// The heap that would be held from now on.
    pub bytes: usize,
    /// Whether it is for the field's first dictionary, or a longer form of that. Most fields have no
    /// other.
    pub is_first: bool,
    /// Whether the dictionary is ordered. If not, a refusal costs each block only the values that it uses.
    pub is_ordered: bool,
}

impl DetachedDictionaries {
    /// Starts with no dictionary for any detachable field within `fields`. `None` if there is no such
    /// field.
    pub fn new(fields: &Fields) -> Option<Self> {
        fn add(field: &Field, kept: &mut Vec<FieldDictionaries>) {
            match field.data_type() {
                DataType::Dictionary(_, values) if is_detachable(field) => {
                    let empty = Categories::empty(values);
                    let unordered = (!is_ordered_dictionary(field))
                        .then_some(IdInUse { id: ATTACHED, rows: 0 });
                    kept.push(FieldDictionaries { empty, by_id: Vec::new(), unordered });
                }
                other => child_fields(other).iter().for_each(|child| add(child, kept)),
            }
        }
        let mut kept = Vec::new();
        fields.iter().for_each(|field| add(field, &mut kept));
        (!kept.is_empty()).then(|| Self { fields: fields.clone(), kept, last: None })
    }

    /// Whether any of the fields' dictionaries is ordered.
    pub fn has_ordered(&self) -> bool {
        self.kept.iter().any(|field| field.unordered.is_none())
    }

    /// The ids for `columns`, if they are the very arrays that [`keep`](Self::keep) was last given.
    pub fn known_ids(&self, columns: &[ArrayRef]) -> Option<&DictionaryIds> {
        let last = self.last.as_ref()?;
        let is_same = |(position, known): &(usize, Weak<dyn Array>)| {
            std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(&columns[*position]))
        };
        last.columns.iter().all(is_same).then_some(&last.ids)
    }

    /// Gives ids to the dictionaries of a batch, and keeps those that are new. It first asks
    /// `reserve` for their memory. One that is refused gets no id, and is asked for again later.
    ///
    /// # Errors
    ///
    /// Those of `reserve`, and [`ErrorKind::TypeMismatch`] if a dictionary's values do not have the
    /// type of their field.
    ///
    /// # Panics
    ///
    /// It may panic if the columns differ from the fields in another way.
    pub fn keep<E: From<Error>>(
        &mut self,
        columns: &[ArrayRef],
        mut reserve: impl FnMut(DictionaryRequest) -> Result<bool, E>,
    ) -> Result<DictionaryIds, E> {
        let last = self.last.take();
        let detachable_columns = match &last {
            Some(last) => last.ids.detachable_columns.clone(),
            None => detachable_columns(&self.fields),
        };
        let mut found = Vec::new();
        for (position, field) in detachable_columns.iter() {
            find_values(field, &columns[*position].to_data(), &mut found);
        }

        let mut was_refused = false;
        let mut reserve = |request: DictionaryRequest| {
            reserve(request).inspect(|granted| was_refused |= !granted && request.is_ordered)
        };
        let ids = self.kept.iter_mut().zip(&found).map(|(kept, it)| kept.keep(it, &mut reserve));
        let ids = ids.collect::<Result<Vec<u8>, E>>()?;
        // Open blocks that have the same ids share one list of stored fields.
        let ids = match last {
            Some(last) if *last.ids.ids == ids => last.ids,
            _ => DictionaryIds::new(&self.fields, &ids),
        };
        if !was_refused {
            let weak = |&(position, _): &(usize, _)| (position, Arc::downgrade(&columns[position]));
            let columns = detachable_columns.iter().map(weak).collect();
            self.last = Some(KnownBatch { columns, ids: ids.clone() });
        }
        Ok(ids)
    }

    /// Splits the [bytes](DictionaryIds::as_bytes) of some ids off the end of `block`, and returns
    /// the rest with them.
    ///
    /// # Panics
    ///
    /// If `block` is too short to end with them.
    pub fn split_ids<'a>(&self, block: &'a [u8]) -> (&'a [u8], DictionaryIds) {
        let (rest, ids) = block.split_at(block.len() - self.kept.len());
        let known = self.last.as_ref().map(|last| &last.ids).filter(|it| *it.ids == *ids);
        (rest, known.cloned().unwrap_or_else(|| DictionaryIds::new(&self.fields, ids)))
    }

    /// Undoes [`DictionaryIds::detach`], for columns that have the ids' stored fields. It takes time
    /// for each row, and none for the dictionaries' values.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the columns do not suit the dictionaries that `ids` name.
    ///
    /// # Panics
    ///
    /// It may panic if the ids came from other dictionaries, or there are too few columns.
    pub fn attach(&self, ids: &DictionaryIds, columns: &mut [ArrayRef]) -> Result<()> {
        if ids.are_all_attached() {
            return Ok(());
        }
        let mut dictionaries = self.kept.iter().zip(ids.ids.iter()).map(|(kept, &id)| {
            (id != ATTACHED).then(|| kept.by_id[usize::from(id)].values().to_data())
        });
        for (position, field) in ids.detachable_columns.iter() {
            let column = attach(field, columns[*position].to_data(), &mut dictionaries);
            columns[*position] = make_array(column.map_err(|cause| {
                let message = format!("keys do not suit their dictionary: {cause}");
                Error::new(ErrorKind::InvalidInput, message)
            })?);
        }
        Ok(())
    }
}

impl FieldDictionaries {
    /// The id for the rows of one dictionary array.
    fn keep<E: From<Error>>(
        &mut self,
        FoundDictionary { values, rows }: &FoundDictionary,
        reserve: &mut impl FnMut(DictionaryRequest) -> Result<bool, E>,
    ) -> Result<u8, E> {
        self.empty.check_type(values)?;
        let Some(current) = self.unordered else { return self.find_or_store(values, reserve) };
        let is_served = self.by_id.get(usize::from(current.id)).is_some_and(|ours| {
            values.len() <= ours.values().len()
                && ours.common_start(values) != CommonStart::Different
        });
        let rows_so_far = current.rows.saturating_add(*rows);
        // With fewer rows than entries, the values that they use are less than the whole.
        let may_change = rows_so_far >= MIN_ROWS_FOR_AN_ID.max(values.len());
        let next = match (is_served, may_change) {
            (true, _) => IdInUse { id: current.id, rows: rows_so_far },
            (false, true) => IdInUse { id: self.find_or_store(values, reserve)?, rows: 0 },
            (false, false) if current.id == ATTACHED => IdInUse { id: ATTACHED, rows: rows_so_far },
            (false, false) => IdInUse { id: ATTACHED, rows: 0 },
        };
        self.unordered = Some(next);
        Ok(next.id)
    }

    /// The id of a kept list in which the keys of `theirs` have the same meaning, or [`ATTACHED`].
    fn find_or_store<E: From<Error>>(
        &mut self,
        theirs: &ArrayRef,
        reserve: &mut impl FnMut(DictionaryRequest) -> Result<bool, E>,
    ) -> Result<u8, E> {
        // The newest is the likeliest.
        let starts = self.by_id.iter().map(|ours| ours.common_start(theirs));
        let alike = starts.enumerate().rfind(|(_, start)| *start != CommonStart::Different);
        let Some((id, start)) = alike else {
            let id = self.by_id.len();
            let is_kept = id < MAX_KEPT
                && self.empty.copy_size(theirs).bytes > MAX_ATTACHED_BYTES
                && self.store(id, theirs, reserve)?;
            return Ok(if is_kept { id as u8 } else { ATTACHED });
        };
        let our_len = self.by_id[id].values().len();
        if theirs.len() > our_len {
            return Ok(if self.store(id, theirs, reserve)? { id as u8 } else { ATTACHED });
        }
        // The batches that follow will have the buffers of this one, so it is better to hold those.
        if start == CommonStart::SameValues
            && theirs.len() == our_len
            && self.by_id[id].borrow(theirs).is_some()
        {
            self.store(id, theirs, reserve)?;
        }
        Ok(id as u8)
    }

    /// Makes `theirs` the list with this id, which may be the next one, unless memory is refused.
    fn store<E: From<Error>>(
        &mut self,
        id: usize,
        theirs: &ArrayRef,
        reserve: &mut impl FnMut(DictionaryRequest) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let old = self.by_id.get(id);
        let old_bytes = old.map_or(0, Categories::heap_bytes);
        let borrowed = old.unwrap_or(&self.empty).borrow(theirs);
        let new_bytes = match &borrowed {
            Some(borrowed) => borrowed.heap_bytes(),
            None => self.empty.copy_size(theirs).heap,
        };
        let bytes = new_bytes.saturating_sub(old_bytes);
        let is_ordered = self.unordered.is_none();
        if bytes > 0 && !reserve(DictionaryRequest { bytes, is_first: id == 0, is_ordered })? {
            return Ok(false);
        }
        let new = borrowed.map_or_else(|| self.empty.copy(theirs), Ok)?;
        // Remember all that has been reserved, so that the next list asks only for the difference.
        let new = new.counted_as(old_bytes + bytes);
        match self.by_id.get_mut(id) {
            Some(old) => *old = new,
            None => self.by_id.push(new),
        }
        Ok(true)
    }
}

impl DictionaryIds {
    fn new(fields: &Fields, ids: &[u8]) -> Self {
        let mut rest = ids.iter().copied();
        let stored_fields = fields.iter().map(|field| stored_field(field, &mut rest)).collect();
        Self { ids: ids.into(), stored_fields, detachable_columns: detachable_columns(fields) }
    }

    /// The ids, to be stored at the end of a block. Rows may share a block only if these are equal.
    pub fn as_bytes(&self) -> &[u8] {
        &self.ids
    }

    /// The fields of the columns that [`detach`](Self::detach) gives.
    pub fn stored_fields(&self) -> &Fields {
        &self.stored_fields
    }

    /// Whether no dictionary has an id, so that [`detach`](Self::detach) would change nothing.
    pub fn are_all_attached(&self) -> bool {
        self.ids.iter().all(|&id| id == ATTACHED)
    }

    /// The columns, with keys in place of each dictionary that has an id. It copies no buffer.
    ///
    /// # Panics
    ///
    /// If there are fewer columns than fields.
    pub fn detach(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        let mut ids = self.ids.iter().copied();
        let mut columns = columns.to_vec();
        for (position, field) in self.detachable_columns.iter() {
            columns[*position] = make_array(detach(field, columns[*position].to_data(), &mut ids));
        }
        columns
    }
}

/// Whether the field is a dictionary that can be kept apart. An unordered one is not if there is an
/// ordered one among its values, which is then kept in its place.
fn is_detachable(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Dictionary(..))
        && (is_ordered_dictionary(field) || !any_field(field, is_ordered_dictionary))
}

fn detachable_columns(fields: &Fields) -> Arc<[(usize, FieldRef)]> {
    let columns = fields.iter().cloned().enumerate();
    columns.filter(|(_, field)| any_field(field, is_detachable)).collect()
}

/// One dictionary array of a batch.
struct FoundDictionary {
    values: ArrayRef,
    rows: usize,
}

/// Appends to `found` each dictionary within `data`.
fn find_values(field: &Field, data: &ArrayData, found: &mut Vec<FoundDictionary>) {
    if is_detachable(field) {
        return found.push(FoundDictionary {
            values: make_array(data.child_data()[0].clone()),
            rows: data.len(),
        });
    }
    for (child, data) in child_fields(field.data_type()).iter().zip(data.child_data()) {
        find_values(child, data, found);
    }
}

/// `field` with the type of its keys in place of each dictionary that has an id.
fn stored_field(field: &FieldRef, ids: &mut impl Iterator<Item = u8>) -> FieldRef {
    let data_type = match field.data_type() {
        _ if !any_field(field, is_detachable) => return field.clone(),
        DataType::Dictionary(key, _) if is_detachable(field) => match ids.next() {
            Some(ATTACHED) | None => return field.clone(),
            Some(_) => DataType::clone(key),
        },
        other => {
            let children = child_fields(other);
            let children = Vec::from_iter(children.iter().map(|child| stored_field(child, ids)));
            with_child_fields(other, &children)
        }
    };
    Field::clone(field).with_data_type(data_type).into()
}

/// `data` with its keys in place of each dictionary that has an id.
///
/// `field` only says which dictionaries are detachable. The result takes its type from `data`, so it
/// is valid even if the two disagree (S7 in `SAFETY.md`).
fn detach(field: &Field, data: ArrayData, ids: &mut impl Iterator<Item = u8>) -> ArrayData {
    if is_detachable(field) {
        let is_detached = ids.next().is_some_and(|id| id != ATTACHED);
        return match data.data_type().clone() {
            DataType::Dictionary(key, _) if is_detached => {
                unchecked::assemble(data.into_builder().data_type(*key).child_data(Vec::new()))
            }
            _ => data,
        };
    }
    if !any_field(field, is_detachable) {
        return data;
    }
    let wanted_fields = child_fields(field.data_type());
    let mut fields = child_fields(data.data_type());
    let mut children = data.child_data().to_vec();
    for ((wanted, field), child) in wanted_fields.iter().zip(&mut fields).zip(&mut children) {
        *child = detach(wanted, child.clone(), ids);
        *field = Field::clone(field).with_data_type(child.data_type().clone()).into();
    }
    let data_type = with_child_fields(data.data_type(), &fields);
    unchecked::assemble(data.into_builder().data_type(data_type).child_data(children))
}

/// `data` with the type of `field`. Each detachable field takes the next of `dictionaries` as its
/// values, or has its own if that is `None`.
fn attach(
    field: &Field,
    data: ArrayData,
    dictionaries: &mut impl Iterator<Item = Option<ArrayData>>,
) -> Result<ArrayData, ArrowError> {
    let children = if is_detachable(field) {
        let Some(values) = dictionaries.next().flatten() else { return Ok(data) };
        vec![values]
    } else if any_field(field, is_detachable) {
        let fields = child_fields(field.data_type());
        let children = fields.iter().zip(data.child_data());
        let children = children.map(|(field, child)| attach(field, child.clone(), dictionaries));
        children.collect::<Result<_, _>>()?
    } else {
        return Ok(data);
    };
    data.into_builder().data_type(field.data_type().clone()).child_data(children).build()
}
