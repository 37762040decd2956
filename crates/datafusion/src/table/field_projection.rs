//! Moving a projection's reads of struct fields into the scan below it.

use crate::field_path::FieldPath;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{Column, LambdaExpr};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use forebay::Filter;
use std::collections::HashMap;
use std::sync::Arc;

/// What a scan should return, and the projection that then gives the same result.
pub struct FieldProjection {
    pub paths: Vec<FieldPath>,
    /// One for each of `paths`.
    pub fields: Vec<Field>,
    /// Over the columns that `paths` make.
    pub expressions: Vec<ProjectionExpr>,
}

impl FieldProjection {
    /// `inputs` are what the scan returns now. `None` if the projection reads no field within those,
    /// or one that a scan of the table cannot return by itself.
    pub fn of(
        projection: &ProjectionExec,
        inputs: &[FieldPath],
        table: &Schema,
    ) -> Result<Option<Self>> {
        // A lambda's variables are numbered after the input's columns, so those must stay as they are.
        for ProjectionExpr { expr, .. } in projection.expr() {
            if expr.exists(|part| Ok(part.is::<LambdaExpr>()))? {
                return Ok(None);
            }
        }
        let mut new = Self { paths: Vec::new(), fields: Vec::new(), expressions: Vec::new() };
        let mut positions = HashMap::new();
        let mut reads_a_field = false;
        for ProjectionExpr { expr, alias } in projection.expr() {
            let rewritten = expr.clone().transform_down(|part| {
                let path = FieldPath::of(&part, Some(inputs));
                let Some((field, path)) = path.and_then(|path| Some((path.field(table)?, path)))
                else {
                    return Ok(Transformed::no(part));
                };
                reads_a_field |= !part.is::<Column>();
                let position = *positions.entry(path.clone()).or_insert_with(|| {
                    new.paths.push(path);
                    new.fields.push(field);
                    new.paths.len() - 1
                });
                let column = Column::new(new.fields[position].name(), position);
                Ok(Transformed::new(Arc::new(column) as _, true, TreeNodeRecursion::Jump))
            });
            new.expressions.push(ProjectionExpr::new(rewritten.data()?, alias));
        }
        // A scan can return exactly the columns that it can test for null.
        let null_tests = || Filter::all(new.paths.iter().map(|path| path.to_column().is_null()));
        Ok((reads_a_field && null_tests().check(table).is_ok()).then_some(new))
    }
}
