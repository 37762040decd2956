//! Restores what DataFusion loses when a session's state is rebuilt.
//!
//! A state has no setter for its runtime or its physical rules, so installing those means going
//! through `SessionStateBuilder`. The builder loses two things:
//!
//! - It registers the functions again in a hash map's order. A function takes its name and aliases
//!   from whichever had them, so a built-in's alias can replace a user's function. We register them
//!   once more, in an order that leaves every name with its original owner.
//! - It drops the prepared statements, which the module `prepared` copies.

use super::prepared::copy_prepared_statements;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Returns `rebuilt` with the prepared statements of `original`, and with each function name
/// standing for the function that it does in `original`.
pub fn carry_over(original: &SessionState, mut rebuilt: SessionState) -> Result<SessionState> {
    restore(original.scalar_functions(), &mut rebuilt)?;
    restore(original.higher_order_functions(), &mut rebuilt)?;
    restore(original.aggregate_functions(), &mut rebuilt)?;
    restore(original.window_functions(), &mut rebuilt)?;
    copy_prepared_statements(original, rebuilt)
}

/// What DataFusion's four kinds of function have in common. Each kind has its own registry.
trait Function {
    fn own_name(&self) -> &str;

    fn alias_names(&self) -> &[String];

    /// The function's name and aliases. Registering it takes all of these from whatever had them.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.alias_names().iter().map(String::as_str).chain([self.own_name()])
    }

    fn register(self: &Arc<Self>, state: &mut SessionState) -> Result<()>;

    /// Removes a name, and the aliases of the function that it stands for.
    fn deregister(name: &str, state: &mut SessionState) -> Result<()>;
}

macro_rules! function {
    ($kind:ty, $register:ident, $deregister:ident) => {
        impl Function for $kind {
            fn own_name(&self) -> &str {
                self.name()
            }

            fn alias_names(&self) -> &[String] {
                self.aliases()
            }

            fn register(self: &Arc<Self>, state: &mut SessionState) -> Result<()> {
                state.$register(self.clone()).map(drop)
            }

            fn deregister(name: &str, state: &mut SessionState) -> Result<()> {
                state.$deregister(name).map(drop)
            }
        }
    };
}

function!(ScalarUDF, register_udf, deregister_udf);
function!(HigherOrderUDF, register_higher_order_function, deregister_higher_order_function);
function!(AggregateUDF, register_udaf, deregister_udaf);
function!(WindowUDF, register_udwf, deregister_udwf);

/// The function that each name or alias stands for.
type Registry<F> = HashMap<String, Arc<F>>;

/// Registers the functions of `wanted` again, so that the registry of `state` agrees with it.
fn restore<F: Function>(wanted: &Registry<F>, state: &mut SessionState) -> Result<()> {
    let mut latest_first = Vec::new();
    let mut seen = HashSet::new();
    for function in wanted.values() {
        list_after_its_replacements(function, wanted, &mut seen, &mut latest_first);
    }
    for function in latest_first.into_iter().rev() {
        function.register(state)?;
        // Registering has brought back any names that the user had deregistered, so remove them
        // again. That also removes the function's aliases, so skip it if one of those is wanted.
        let owns = |name| wanted.get(name).is_some_and(|owner| Arc::ptr_eq(owner, function));
        if !function.alias_names().iter().any(owns) {
            for name in function.names().filter(|name| !wanted.contains_key(*name)) {
                F::deregister(name, state)?;
            }
        }
    }
    Ok(())
}

/// Adds `function` to `list`, after every function that has taken one of its names. Those must have
/// been registered later, so this is a topological sort with the latest first.
fn list_after_its_replacements<'a, F: Function>(
    function: &'a Arc<F>,
    registry: &'a Registry<F>,
    seen: &mut HashSet<*const F>,
    list: &mut Vec<&'a Arc<F>>,
) {
    if seen.insert(Arc::as_ptr(function)) {
        for owner in function.names().filter_map(|name| registry.get(name)) {
            list_after_its_replacements(owner, registry, seen, list);
        }
        list.push(function);
    }
}
