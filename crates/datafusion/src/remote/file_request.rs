//! A scan's projection and filters, in terms of one Parquet file's columns.
//!
//! Rows from our columns must be those that DataFusion's reader would give. So the expressions are adapted to the
//! file, and its row groups are pruned, by the same calls in the same order. For anything else that this reader can
//! be asked, there is no [`FileRequest`].

use crate::error::failure;
use crate::parquet_readers::may_decrypt;
use crate::table::{JoinLookups, exact_filter_of_columns};
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, config::ParquetOptions, stats::Precision::Exact};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    ParquetAccessPlan, RowGroupAccessPlanFilter, apply_file_schema_type_coercions,
};
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileSource, ParquetFileMetrics, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::{basic::Type, file::metadata::PageIndexPolicy};
use datafusion::physical_expr::expressions::{CastExpr, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::projection::{ProjectionExprs, Projector};
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprSimplifier, split_conjunction};
use datafusion::physical_expr_adapter::rewrite::rewrite_input_file_name_in_projection;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapterFactory, replace_columns_with_literals,
};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, batch_filter};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use forebay::encoded::{ColumnScan, SelectedRows, has_nan};
use std::collections::{BTreeSet, HashMap};
use std::{io::Write, sync::Arc};

type Expression = Arc<dyn PhysicalExpr>;

/// The scan's source, if it reads Parquet with one of DataFusion's own readers. A user's may read from elsewhere, or decrypt.
pub fn parquet_source(config: &FileScanConfig) -> Option<&ParquetSource> {
    const OWN_READERS: [&[u8]; 2] =
        [b"CachedParquetFileReaderFactory {", b"DefaultParquetFileReaderFactory {"];

    let source: &ParquetSource = config.file_source.downcast_ref()?;
    let Some(factory) = source.parquet_file_reader_factory() else { return Some(source) };
    // A factory cannot be downcast, so the start of its `Debug` text is all there is to go by.
    let mut start = [0; 64];
    _ = write!(&mut start[..], "{factory:?}");
    OWN_READERS.iter().any(|name| start.starts_with(name)).then_some(source)
}

/// What a scan asks of each file, over the table's columns.
pub struct ScanExpressions {
    table: TableSchema,
    options: ParquetOptions,
    adapters: Arc<dyn PhysicalExprAdapterFactory>,
    projection: ProjectionExprs,
    /// What DataFusion's reader prunes by. With `pushdown_filters`, it also applies all that is not dynamic.
    predicate: Option<Expression>,
    /// The filter above DataFusion's scan.
    filter: Option<Expression>,
    safe_filter_ids: Vec<u64>,
}

impl ScanExpressions {
    /// `None` if the scan numbers rows, or has keys.
    pub fn of(
        config: &FileScanConfig,
        source: &ParquetSource,
        filter: Option<&FilterExec>,
        safe_filter_ids: &[u64],
    ) -> Option<Self> {
        let (options, table) = (source.table_parquet_options(), source.table_schema());
        // Which rows a limit keeps would then depend on how many the predicate drops.
        let limits_unfiltered_rows =
            config.limit.is_some() && source.filter().is_some() && !options.global.pushdown_filters;
        if may_decrypt(source) || limits_unfiltered_rows || !table.virtual_columns().is_empty() {
            return None;
        }
        let mut projection = source.projection()?.clone();
        let predicate_above =
            filter.map(|it| projection.unproject_expr(it.predicate())).transpose().ok()?;
        if let Some(columns) = filter.and_then(|filter| filter.projection().as_ref()) {
            projection =
                ProjectionExprs::new(columns.iter().map(|&it| projection.as_ref()[it].clone()));
        }
        let has_limit = config.limit.or(filter.and_then(FilterExec::fetch)).is_some();
        let adapters = config.expr_adapter_factory.clone();
        Some(Self {
            table: table.clone(),
            options: options.global.clone(),
            adapters: adapters.unwrap_or_else(|| Arc::new(DefaultPhysicalExprAdapterFactory)),
            projection,
            predicate: source.filter(),
            filter: predicate_above,
            // A join's filter is meant for the rows that come out of a limit.
            safe_filter_ids: if has_limit { Vec::new() } else { safe_filter_ids.to_vec() },
        })
    }

    /// The columns that have one value in all of the file, by its path or by its statistics.
    fn constants_in(&self, file: &PartitionedFile) -> HashMap<String, ScalarValue> {
        let partition_columns =
            self.table.table_partition_cols().iter().map(|it| it.name().clone());
        let mut constants =
            HashMap::from_iter(partition_columns.zip(file.partition_values.clone()));
        let Some(statistics) = &file.statistics else { return constants };
        for (field, known) in
            self.table.file_schema().fields().iter().zip(&statistics.column_statistics)
        {
            let value = match (&known.min_value, &known.max_value, known.null_count) {
                (Exact(min), Exact(max), Exact(0)) if min == max && !min.is_null() => {
                    min.cast_to(field.data_type()).ok()
                }
                (_, _, nulls @ Exact(_)) if nulls == statistics.num_rows => {
                    ScalarValue::try_new_null(field.data_type()).ok()
                }
                _ => None,
            };
            constants.extend(value.map(|value| (field.name().clone(), value)));
        }
        constants
    }

    /// The projection, the predicate and the filter, over the columns of a file with this schema.
    fn adapted_to(
        &self,
        file: &PartitionedFile,
        schema: &SchemaRef,
    ) -> Result<(ProjectionExprs, Option<Expression>, Option<Expression>)> {
        let constants = self.constants_in(file);
        let needs_adapter = self.predicate.is_some() || schema != self.table.file_schema();
        let adapter = self.adapters.create(self.table.file_schema().clone(), schema.clone())?;
        let simplifier = PhysicalExprSimplifier::new(schema);
        let adapt = |expression| {
            let expression = replace_columns_with_literals(expression, &constants)?;
            if needs_adapter {
                simplifier.simplify(adapter.rewrite(expression)?)
            } else {
                Ok(expression)
            }
        };
        let projection =
            rewrite_input_file_name_in_projection(self.projection.clone(), file.path().as_ref())?;
        let [predicate, filter] =
            [&self.predicate, &self.filter].map(|it| it.clone().map(adapt).transpose());
        Ok((projection.try_map_exprs(adapt)?, predicate?, filter?))
    }

    /// Those of the file's row groups that are in its range, and that their statistics do not rule out.
    fn row_groups(
        &self,
        file: &PartitionedFile,
        metadata: &ArrowReaderMetadata,
        predicate: Option<&Expression>,
    ) -> Vec<usize> {
        let groups = metadata.metadata().row_groups();
        let mut left = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(groups.len()));
        if let Some(range) = &file.range {
            left.prune_by_range(groups, range);
        }
        let pruning = PruningPredicateBuilder::new()
            .with_file_schema(metadata.schema().clone())
            .with_max_in_list_size(self.options.max_in_list_size);
        if let Some(pruning) =
            predicate.filter(|_| self.options.pruning).and_then(|it| pruning.build(it.clone()))
        {
            let unshown = ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new());
            left.prune_by_statistics(
                metadata.schema(),
                metadata.parquet_schema(),
                groups,
                &pruning,
                &unshown,
            );
        }
        left.row_group_indexes().collect()
    }

    /// The conditions that rows must pass, and those by which rows may be dropped to save work.
    fn conditions(
        &self,
        predicate: Option<&Expression>,
        filter: Option<&Expression>,
    ) -> Result<[Vec<Expression>; 2]> {
        let (mut required, mut optional) = (Vec::new(), Vec::new());
        for part in predicate.into_iter().flat_map(split_conjunction) {
            if let Some(dynamic) = part.downcast_ref::<DynamicFilterPhysicalExpr>() {
                if part.expression_id().is_some_and(|id| self.safe_filter_ids.contains(&id)) {
                    optional.extend(split_conjunction(&dynamic.current()?).into_iter().cloned());
                }
            } else if self.options.pushdown_filters {
                required.push(part.clone());
            } else if filter.is_none() {
                optional.push(part.clone());
            }
        }
        required.extend(filter.into_iter().flat_map(split_conjunction).cloned());
        Ok([required, optional])
    }
}

/// A file's column that a scan needs.
#[derive(Clone, Copy)]
pub struct FileColumn {
    /// Its position among the fields of the file's schema.
    pub field: usize,
    /// Its position among a row group's column chunks.
    pub leaf: usize,
}

pub struct FileRequest {
    /// With the types that DataFusion's reader would give.
    pub metadata: ArrowReaderMetadata,
    pub row_groups: Vec<usize>,
    /// The columns that its conditions need, and the rest.
    pub tested_columns: Vec<FileColumn>,
    pub other_columns: Vec<FileColumn>,
    /// The fields that DataFusion's reader prunes by.
    pruning_fields: BTreeSet<usize>,
    pub scan: ColumnScan,
    /// What `scan` cannot test. This and the rest are over its batches.
    other_conditions: Vec<Expression>,
    lookups: JoinLookups,
    projector: Projector,
}

impl FileRequest {
    /// `None` if the file has an access plan or the like, or the scan needs a column that we do not keep.
    pub async fn new(
        expressions: &ScanExpressions,
        file: &PartitionedFile,
        reader: &mut Box<dyn AsyncFileReader>,
    ) -> Result<Option<Self>> {
        if !file.extensions.is_empty() {
            return Ok(None);
        }
        let metadata = load_metadata(file, expressions.table.file_schema(), reader).await?;
        let schema = metadata.schema();
        let (projection, predicate, filter) = expressions.adapted_to(file, schema)?;
        let pruning_fields = fields_of(predicate.clone());
        let tested_fields = &fields_of(filter.clone()) | &pruning_fields;
        let fields = &fields_of(projection.expr_iter()) | &tested_fields;
        let Some(columns) = columns_to_keep(&metadata, &fields, &pruning_fields) else {
            return Ok(None);
        };
        let (tested_columns, other_columns) =
            columns.into_iter().partition(|column| tested_fields.contains(&column.field));

        let conditions = expressions.conditions(predicate.as_ref(), filter.as_ref())?;
        let [required, optional] = conditions
            .map(|it| Vec::from_iter(it.into_iter().map(|it| without_idle_casts(it, schema))));
        let mut filters = Vec::new();
        let mut without_filters = |mut conditions: Vec<Expression>| {
            conditions.retain(|it| {
                exact_filter_of_columns(schema, it).map(|filter| filters.push(filter)).is_none()
            });
            conditions
        };
        let (others, mut joins) = (without_filters(required), without_filters(optional));
        joins.retain(|condition| JoinLookups::takes(condition, schema));

        let decoded = fields_of(projection.expr_iter().chain(others.iter().chain(&joins).cloned()));
        let scan = ColumnScan::new(schema, &filters, Vec::from_iter(decoded)).map_err(failure)?;
        let over_batches = |expression| reassign_expr_columns(expression, scan.schema());
        let mut lookups = JoinLookups::default();
        for join in joins {
            lookups.offer(&over_batches(join)?, scan.schema());
        }
        Ok(Some(Self {
            row_groups: expressions.row_groups(file, &metadata, predicate.as_ref()),
            other_conditions: others.into_iter().map(over_batches).collect::<Result<_>>()?,
            projector: projection.try_map_exprs(over_batches)?.make_projector(scan.schema())?,
            metadata,
            tested_columns,
            other_columns,
            pruning_fields,
            scan,
            lookups,
        }))
    }

    /// Filters a run of rows, given its `tested_columns`. `None` if it must be left to DataFusion's reader.
    pub fn select(&mut self, rows: usize, values: Vec<(usize, Bytes)>) -> Option<SelectedRows> {
        // Parquet's bounds leave NaN out, so only the same pruning of the same pages would give the same rows.
        let may_be_pruned_wrongly = |(field, value): &(usize, Bytes)| {
            self.pruning_fields.contains(field)
                && has_nan(self.metadata.schema().field(*field).data_type(), value)
        };
        if values.iter().any(may_be_pruned_wrongly) {
            None
        } else {
            self.scan.select(rows, values).ok()
        }
    }

    /// The scan's output for the next of the selected rows.
    pub fn read(
        &mut self,
        selected: &mut SelectedRows,
        max_rows: usize,
    ) -> Result<Option<RecordBatch>> {
        let Some(mut batch) = self.scan.read(selected, max_rows).map_err(failure)? else {
            return Ok(None);
        };
        // One at a time, since a later one may fail on the rows that an earlier one drops.
        for condition in &self.other_conditions {
            batch = batch_filter(&batch, condition)?;
        }
        self.projector.project_batch(&self.lookups.apply(batch)?).map(Some)
    }
}

async fn load_metadata(
    file: &PartitionedFile,
    table_schema: &Schema,
    reader: &mut Box<dyn AsyncFileReader>,
) -> Result<ArrowReaderMetadata> {
    let mut options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Skip);
    if let Some(schema) = &file.arrow_schema {
        options = options.with_schema(schema.clone());
    }
    let metadata = ArrowReaderMetadata::load_async(reader, options.clone()).await?;
    Ok(match apply_file_schema_type_coercions(table_schema, metadata.schema()) {
        Some(schema) => ArrowReaderMetadata::try_new(
            metadata.metadata().clone(),
            options.with_schema(schema.into()),
        )?,
        None => metadata,
    })
}

/// DataFusion casts a column whose field differs from the table's in any way, even in its metadata. Only a bare column
/// can be tested in its encoding.
fn without_idle_casts(condition: Expression, schema: &Schema) -> Expression {
    let unwrapped = condition.clone().transform_up(|node| match node.downcast_ref::<CastExpr>() {
        Some(cast) if cast.expr().data_type(schema).is_ok_and(|it| it == *cast.cast_type()) => {
            Ok(Transformed::yes(cast.expr().clone()))
        }
        _ => Ok(Transformed::no(node)),
    });
    unwrapped.map_or(condition, |it| it.data)
}

fn fields_of(expressions: impl IntoIterator<Item = Expression>) -> BTreeSet<usize> {
    expressions
        .into_iter()
        .flat_map(|it| collect_columns(&it))
        .map(|column| column.index())
        .collect()
}

/// `None` unless all these fields are ones that we keep.
fn columns_to_keep(
    metadata: &ArrowReaderMetadata,
    fields: &BTreeSet<usize>,
    pruning_fields: &BTreeSet<usize>,
) -> Option<Vec<FileColumn>> {
    let leaves = metadata.parquet_schema();
    let leaf_of: HashMap<_, _> =
        (0..leaves.num_columns()).map(|leaf| (leaves.get_column_root_idx(leaf), leaf)).collect();
    let column = |&field: &usize| {
        let (leaf, data_type) =
            (*leaf_of.get(&field)?, metadata.schema().fields().get(field)?.data_type());
        // DataFusion's reader takes only the leaves of a nested column that it needs, and has settings for INT96.
        let is_flat = data_type.is_primitive()
            || data_type.is_string()
            || data_type.is_binary()
            || *data_type == DataType::Boolean;
        // A Bloom filter tells the two zeros apart, which a comparison does not.
        let mut chunks = metadata.metadata().row_groups().iter().map(|group| group.column(leaf));
        let may_be_pruned_wrongly = data_type.is_floating()
            && pruning_fields.contains(&field)
            && chunks.any(|chunk| chunk.bloom_filter_offset().is_some());
        (is_flat && leaves.column(leaf).physical_type() != Type::INT96 && !may_be_pruned_wrongly)
            .then_some(FileColumn { field, leaf })
    };
    fields.iter().map(column).collect()
}
