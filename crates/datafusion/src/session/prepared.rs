//! Copying prepared statements from one session state to another.
//!
//! DataFusion has no accessor for them. Their names are in a state's `Debug` text, and `EXECUTE`
//! gives a statement's plan with values in the place of its parameters. So this executes each
//! statement with nulls that are marked with their parameter's number, which only plans it, turns
//! the marked values back into parameters, and prepares the result.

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
const MOST_HIDDEN_PARAMETERS: usize = 1000;

/// `to`, with the prepared statements of `from`.
pub fn copy_prepared_statements(from: &SessionState, to: SessionState) -> Result<SessionState> {
    let statements = list(from);
    if statements.is_empty() {
        return Ok(to);
    }
    let from = SessionContext::new_with_state(from.clone());
    let to = SessionContext::new_with_state(to);
    for (name, shown_parameters) in statements {
        // A statement that takes no number of values, such as one with `$name`, cannot be run.
        if let Some(prepare) = recover(&from, name, shown_parameters)? {
            run(&to, Statement::Prepare(prepare))
                .map_err(|error| error.context("cannot keep a prepared statement"))?;
        }
    }
    let state = to.state_ref().read().clone();
    Ok(state)
}

/// Each statement's name, and the highest parameter that is seen in its plan.
fn list(state: &SessionState) -> Vec<(String, usize)> {
    const AFTER_NAME: &str = "\": PreparedPlan { fields: [";
    // The catalogue's text can hold all the rows of its tables.
    let mut state = state.clone();
    state.register_catalog_list(Arc::new(MemoryCatalogProviderList::new()));
    let text = format!("{state:?}");

    // Users' strings cannot be taken for these patterns, since `Debug` escapes their quotes.
    let pieces: Vec<_> = text.split(AFTER_NAME).collect();
    let statements = pieces.windows(2).filter_map(|pair| {
        let ids = pair[1].split("Placeholder { id: \"$").skip(1);
        let numbers = ids.filter_map(|rest| rest.split('"').next()?.parse().ok());
        Some((last_string(pair[0])?, numbers.max().unwrap_or(0)))
    });
    statements.collect()
}

/// The value of the `Debug` string that `text` ends in, just before its closing quote.
fn last_string(text: &str) -> Option<String> {
    let (opening, _) = text.rmatch_indices('"').find(|&(at, _)| !text[..at].ends_with('\\'))?;
    let mut letters = text[opening + 1..].chars();
    let mut value = String::new();
    while let Some(letter) = letters.next() {
        if letter != '\\' {
            value.push(letter);
            continue;
        }
        value.push(match letters.next()? {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            '0' => '\0',
            'u' => {
                let digits: String = letters.by_ref().skip(1).take_while(|&it| it != '}').collect();
                char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?
            }
            itself => itself,
        });
    }
    Some(value)
}

fn recover(session: &SessionContext, name: String, least: usize) -> Result<Option<Prepare>> {
    let mut marks = Marks::default();
    let mut execute = |count: usize| {
        let parameters = marks.nulls(count);
        run(session, Statement::Execute(Execute { name: name.clone(), parameters })).ok()
    };
    let mut counts = least..=least + MOST_HIDDEN_PARAMETERS;
    let Some((count, plan)) = counts.find_map(|count| Some((count, execute(count)?))) else {
        return Ok(None);
    };
    // Only a statement with types counts its values. It has cast our nulls to those types.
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
        // The optimiser has removed a parameter, and `PREPARE` refuses a type for it.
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

/// A mark for each parameter, from the first.
///
/// A mark is a value's metadata, known by its address. It is empty, because what it held would
/// show in the plan's schemas, and `VALUES` refuses a column whose rows differ in metadata.
#[derive(Default)]
struct Marks(Vec<FieldMetadata>);

impl Marks {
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

/// `PREPARE` and `EXECUTE` only plan, so they never wait.
fn run(session: &SessionContext, statement: Statement) -> Result<LogicalPlan> {
    let outcome = session.execute_logical_plan(LogicalPlan::Statement(statement)).now_or_never();
    let frame = outcome.ok_or_else(|| internal_datafusion_err!("a statement had to wait"))??;
    Ok(frame.into_unoptimized_plan())
}
