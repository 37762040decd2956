//! Columns of a table and the fields within them, as DataFusion's expressions name them.
//!
//! A Forebay table, like a Parquet file, stores each field of a struct as a column. So `get_field` on a struct becomes a
//! path that the scan reads or tests, and the struct's other fields are never loaded.

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use std::sync::Arc;

/// A column of the table, or a field at any depth of its structs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldPath {
    column: usize,
    /// The names that lead from that column to the field.
    names: Vec<String>,
}

impl FieldPath {
    pub fn of_column(column: usize) -> Self {
        Self { column, names: Vec::new() }
    }

    /// What `expr` reads, if it is a column or `get_field` of one. `inputs` are what the expression's
    /// columns stand for, or `None` if those are the table's.
    ///
    /// `get_field` also looks keys up in maps. Such a path has no [`field`](Self::field).
    pub fn of(expr: &Arc<dyn PhysicalExpr>, inputs: Option<&[Self]>) -> Option<Self> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            let index = column.index();
            return inputs
                .map_or(Some(Self::of_column(index)), |inputs| inputs.get(index).cloned());
        }
        let call = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(&**expr)?;
        let (base, names) = call.args().split_first()?;
        let mut path = Self::of(base, inputs)?;
        for name in names {
            path.names.push(name.downcast_ref::<Literal>()?.value().try_as_str()??.to_owned());
        }
        Some(path)
    }

    pub fn is_whole_column(&self) -> bool {
        self.names.is_empty()
    }

    /// The field that a scan of the table returns for it. `None` unless it leads through structs alone.
    pub fn field(&self, table: &Schema) -> Option<Field> {
        self.names.iter().try_fold(table.field(self.column).clone(), |parent, name| {
            let DataType::Struct(fields) = parent.data_type() else { return None };
            let field = Field::clone(fields.find(name)?.1);
            let is_nullable = parent.is_nullable() || field.is_nullable();
            Some(field.with_name(format!("{}.{name}", parent.name())).with_nullable(is_nullable))
        })
    }

    /// Those that lead from the column to the field.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn to_column(&self) -> forebay::Column {
        self.names.iter().fold(self.column.into(), forebay::Column::field)
    }
}
