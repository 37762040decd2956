//! Walks the fields that are nested in an Arrow type.
//!
//! Arrow has no one way to list a type's children, and it marks a dictionary as ordered on the
//! field and not on the type. Code that must find such fields at any depth uses these functions.

use arrow_schema::{DataType, Field, FieldRef};

/// A field for each of the children that Arrow's `ArrayData` has for this type, in that order.
/// A dictionary's values have no field of their own, so they get a nameless one.
pub fn child_fields(data_type: &DataType) -> Vec<FieldRef> {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => vec![item.clone()],
        Struct(fields) => fields.to_vec(),
        Union(fields, _) => fields.iter().map(|(_, field)| field.clone()).collect(),
        RunEndEncoded(ends, values) => vec![ends.clone(), values.clone()],
        Dictionary(_, values) => vec![Field::new("", (**values).clone(), true).into()],
        _ => Vec::new(),
    }
}

/// The same kind of type with `children` in place of its [`child_fields`]. There must be as many.
pub fn with_child_fields(data_type: &DataType, children: &[FieldRef]) -> DataType {
    use DataType::*;
    let child = |index: usize| children[index].clone();
    match data_type {
        List(_) => List(child(0)),
        LargeList(_) => LargeList(child(0)),
        ListView(_) => ListView(child(0)),
        LargeListView(_) => LargeListView(child(0)),
        FixedSizeList(_, size) => FixedSizeList(child(0), *size),
        Map(_, sorted) => Map(child(0), *sorted),
        Struct(_) => Struct(children.into()),
        Union(fields, mode) => {
            let ids = fields.iter().map(|(id, _)| id);
            Union(ids.zip(children.iter().cloned()).collect(), *mode)
        }
        RunEndEncoded(..) => RunEndEncoded(child(0), child(1)),
        Dictionary(key, _) => Dictionary(key.clone(), child(0).data_type().clone().into()),
        other => other.clone(),
    }
}

/// Whether the field, or one at any depth within it, passes the test.
pub fn any_field(field: &Field, test: fn(&Field) -> bool) -> bool {
    test(field) || child_fields(field.data_type()).iter().any(|child| any_field(child, test))
}

/// Whether the field is a dictionary whose values are in an order that has a meaning.
pub fn is_ordered_dictionary(field: &Field) -> bool {
    field.dict_is_ordered() == Some(true)
}

/// Whether two lists of equal fields mark the same dictionaries as ordered, at every depth. Arrow's
/// equality ignores that mark.
pub fn same_dictionaries_ordered(ours: &[FieldRef], theirs: &[FieldRef]) -> bool {
    ours.iter().zip(theirs).all(|(ours, theirs)| {
        let our_children = child_fields(ours.data_type());
        let their_children = child_fields(theirs.data_type());
        ours.dict_is_ordered() == theirs.dict_is_ordered()
            && same_dictionaries_ordered(&our_children, &their_children)
    })
}
