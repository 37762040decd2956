//! Copies prepared statements from one session state to another.
//!
//! DataFusion has no public way to list them or to read one: `get_prepared` is private to its
//! crate. So they are recovered from what it does show:
//!
//! 1. Their names are parsed from the state's `Debug` text, which is the only place that has them.
//!    If that text changes, none is found, and the test of prepared statements fails.
//! 2. `EXECUTE` returns a statement's plan with values in the place of its parameters, without
//!    running it. We pass nulls that are marked with their parameter's number, and find how many by
//!    trying.
//! 3. The marked nulls are turned back into parameters, and the plan is prepared in the new state.

use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::catalog::MemoryCatalogProviderList;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{ScalarValue, internal_datafusion_err, metadata::FieldMetadata};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Execute, Expr, LogicalPlan, Prepare, Statement, cast};
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// How many more parameters a statement may have than its `Debug` text shows. That text leaves
/// out subqueries, and conditions that the optimiser has removed.
const MAX_HIDDEN_PARAMETERS: usize = 1000;

/// Returns `to` with the prepared statements of `from`.
pub fn copy_prepared_statements(from: &SessionState, to: SessionState) -> Result<SessionState> {
    let statements = list_statements(from);
    if statements.is_empty() {
        return Ok(to);
    }
    let from = SessionContext::new_with_state(from.clone());
    let to = SessionContext::new_with_state(to);
    for (name, shown_parameters) in statements {
        // A statement that no list of values satisfies, such as one with `$name`, is left out.
        // `EXECUTE` could not run it in the old state either.
        if let Some(prepare) = recover_statement(&from, name, shown_parameters)? {
            run_statement(&to, Statement::Prepare(prepare))
                .map_err(|error| error.context("cannot keep a prepared statement"))?;
        }
    }
    let state = to.state_ref().read().clone();
    Ok(state)
}

/// Returns each statement's name, and the highest parameter number that its `Debug` text shows.
fn list_statements(state: &SessionState) -> Vec<(String, usize)> {
    const AFTER_NAME: &str = "\": PreparedPlan { fields: [";
    // Leave out the catalogue, whose text can hold all the rows of its tables.
    let mut state = state.clone();
    state.register_catalog_list(Arc::new(MemoryCatalogProviderList::new()));
    let text = format!("{state:?}");

    // Each section ends with one statement's name, and the next begins with its plan. A user's string
    // cannot be mistaken for these patterns, since `Debug` escapes its quotes.
    let sections: Vec<_> = text.split(AFTER_NAME).collect();
    let statements = sections.windows(2).filter_map(|pair| {
        let ids = pair[1].split("Placeholder { id: \"$").skip(1);
        let numbers = ids.filter_map(|rest| rest.split('"').next()?.parse().ok());
        Some((unescape_last_string(pair[0])?, numbers.max().unwrap_or(0)))
    });
    statements.collect()
}

/// Unescapes the `Debug` string at the end of `text`, which stops just before the closing quote.
fn unescape_last_string(text: &str) -> Option<String> {
    let (opening, _) = text.rmatch_indices('"').find(|&(at, _)| !text[..at].ends_with('\\'))?;
    let mut chars = text[opening + 1..].chars();
    let mut value = String::new();
    while let Some(next) = chars.next() {
        if next != '\\' {
            value.push(next);
            continue;
        }
        value.push(match chars.next()? {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            '0' => '\0',
            'u' => {
                let digits: String = chars.by_ref().skip(1).take_while(|&it| it != '}').collect();
                char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?
            }
            itself => itself,
        });
    }
    Some(value)
}

/// Rebuilds the `PREPARE` of the statement `name`, which has at least `min_parameters`. Returns
/// `None` if no number of values lets it be executed.
fn recover_statement(
    session: &SessionContext,
    name: String,
    min_parameters: usize,
) -> Result<Option<Prepare>> {
    let mut marks = ParameterMarks::default();
    let mut execute = |count: usize| {
        let parameters = marks.nulls(count);
        run_statement(session, Statement::Execute(Execute { name: name.clone(), parameters })).ok()
    };
    let mut counts = min_parameters..=min_parameters + MAX_HIDDEN_PARAMETERS;
    let Some((count, plan)) = counts.find_map(|count| Some((count, execute(count)?))) else {
        return Ok(None);
    };
    // A statement that declared its types refuses an extra value, and has cast our nulls to those
    // types. One that did not ignores the extra value.
    let has_types = execute(count + 1).is_none();

    let mut fields = BTreeMap::new();
    let input = marks.replace(plan.clone(), |number, field| {
        fields.insert(number, field.clone());
        parameter(number, has_types.then_some(field))
    })?;
    let (fields, input) = if !has_types {
        (Vec::new(), input)
    } else if fields.len() == count {
        (fields.into_values().collect(), input)
    } else {
        // The optimiser has removed a parameter, and `PREPARE` would refuse a type for it. So
        // declare no types, and cast each remaining parameter instead.
        let with_cast = |number, field: FieldRef| {
            cast(parameter(number, Some(field.clone())), field.data_type().clone())
        };
        (Vec::new(), marks.replace(plan, with_cast)?)
    };
    Ok(Some(Prepare { name, fields, input: Arc::new(input) }))
}

fn parameter(number: usize, field: Option<FieldRef>) -> Expr {
    Expr::Placeholder(Placeholder::new_with_field(format!("${number}"), field))
}

/// A mark for each parameter, in order, by which its value can be found in a plan.
///
/// A mark is a literal's metadata, and is recognised by its address. It is empty, because its
/// contents would show in the plan's schemas, and `VALUES` refuses a column whose rows differ in
/// metadata.
#[derive(Default)]
struct ParameterMarks(Vec<FieldMetadata>);

impl ParameterMarks {
    /// A marked null for each of the first `count` parameters.
    fn nulls(&mut self, count: usize) -> Vec<Expr> {
        self.0.resize_with(count.max(self.0.len()), || FieldMetadata::new(BTreeMap::new()));
        let null = |mark: &FieldMetadata| Expr::Literal(ScalarValue::Null, Some(mark.clone()));
        self.0[..count].iter().map(null).collect()
    }

    /// Replaces each marked value with what `replacement` makes of its number and its type.
    fn replace(
        &self,
        plan: LogicalPlan,
        mut replacement: impl FnMut(usize, FieldRef) -> Expr,
    ) -> Result<LogicalPlan> {
        let address = |mark: &FieldMetadata| std::ptr::from_ref(mark.inner());
        let numbers: HashMap<_, _> = self.0.iter().map(address).zip(1..).collect();
        let mut replace = |expr: Expr| {
            if let Expr::Literal(value, Some(metadata)) = &expr
                && let Some(&number) = numbers.get(&address(metadata))
            {
                let field = Arc::new(Field::new("", value.data_type(), true));
                return Ok(Transformed::yes(replacement(number, field)));
            }
            Ok(Transformed::no(expr))
        };
        plan.transform_up_with_subqueries(|node| {
            node.map_expressions(|expr| expr.transform_up(&mut replace))
        })
        .data()
    }
}

/// Runs a `PREPARE` or an `EXECUTE`, and returns the resulting plan. Both only plan, so their
/// futures are ready at the first poll.
fn run_statement(session: &SessionContext, statement: Statement) -> Result<LogicalPlan> {
    let outcome = session.execute_logical_plan(LogicalPlan::Statement(statement)).now_or_never();
    let frame = outcome.ok_or_else(|| internal_datafusion_err!("a statement had to wait"))??;
    Ok(frame.into_unoptimized_plan())
}
