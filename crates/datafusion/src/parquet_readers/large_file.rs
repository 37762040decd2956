//! Reads the chosen rows of a file's row groups page by page, and computes a scan's projection from them.

use super::adapted::Adapted;
use super::decoding::{Decoder, decoded};
use super::joining::joined_columns;
use super::leaves::{Strand, leaves_of};
use super::opening::FileRows;
use super::passes::GroupStrands;
use super::selections::selections;
use super::shared_file::SharedFile;
use super::spilled_passes::PassSpiller;
use super::windows::Windows;
use crate::streams::{BatchStream, batch_with_row_count, batches};
use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, RecordBatchReader};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::datasource::physical_plan::parquet::{ParquetFileMetrics, build_row_filter};
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowFilter,
    RowSelection,
};
use datafusion::parquet::arrow::{ProjectionMask, RowNumber};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs, Projector};
use datafusion::physical_expr::utils::reassign_expr_columns;
use futures::{StreamExt, TryStreamExt};
use std::sync::Arc;

/// One call fetches the reader's share divided by this.
const CALL_DIVISOR: usize = 8;

/// What is the same for all the files of a partition.
pub struct Settings {
    pub output_schema: SchemaRef,
    pub virtual_columns: Vec<FieldRef>,
    pub share: usize,
    pub batch_rows: usize,
    pub limit: Option<usize>,
    pub reorders_filters: bool,
    pub is_encrypted: bool,
    /// `None` if the runtime allows no spill files. There is then one pass, whatever it takes.
    pub spiller: Option<PassSpiller>,
}

/// A file of which some row group is too large to be fetched at once.
pub struct LargeFile {
    pub settings: Arc<Settings>,
    pub file: SharedFile,
    /// What the user has said that the file's columns are, if anything.
    pub given_schema: Option<SchemaRef>,
    pub scan: Adapted,
    /// Those that the projection uses.
    pub strands: Vec<Strand>,
    pub metrics: ParquetFileMetrics,
}

impl LargeFile {
    /// Reads the rows with these `numbers`, or those of them that pass the scan's filter.
    pub fn read(mut self, numbers: FileRows) -> FileRows {
        let rows = async_try_stream(|mut output| async move {
            let options = self.options()?;
            let all_strands = self.metadata(&options, &self.settings.virtual_columns)?;
            let schema = schema_of(&all_strands, &leaves_of(&self.strands))?;
            let projector = self.projector(&schema)?;
            let mut rows_left = self.settings.limit.unwrap_or(usize::MAX);
            let mut selections = selections(numbers, self.footer());
            while rows_left > 0
                && let Some((group, rows)) = selections.try_next().await?
            {
                let Some(rows) = self.filter(&options, group, rows).await? else { continue };
                let mut parts = self.read_strands(&options, group, rows, rows_left).await?;
                while let Some(parts) = parts.try_next().await? {
                    rows_left -= parts.num_rows();
                    output.emit(self.project(&parts, &schema, &projector)?).await;
                }
            }
            Ok(())
        });
        rows.boxed()
    }

    fn footer(&self) -> &Arc<ParquetMetaData> {
        self.file.footer().expect("the footer has shown that the file is large")
    }

    /// Makes a decoder give the types that the expressions were adapted to.
    fn options(&self) -> Result<ArrowReaderOptions> {
        let adapted = &self.scan.schema;
        let stored = adapted.fields().len() - self.settings.virtual_columns.len();
        let wanted = &adapted.fields()[..stored];
        let given = self.given_schema.iter().cloned();
        let options = given.fold(ArrowReaderOptions::new(), ArrowReaderOptions::with_schema);
        // A schema is supplied only where DataFusion's reader would, since Parquet then checks it strictly.
        let is_as_stored = self.metadata(&options, &[])?.schema().fields()[..] == *wanted;
        Ok(if is_as_stored { options } else { options.with_schema(Schema::new(wanted).into()) })
    }

    fn metadata(
        &self,
        options: &ArrowReaderOptions,
        virtual_columns: &[FieldRef],
    ) -> Result<ArrowReaderMetadata> {
        let options = options.clone().with_virtual_columns(virtual_columns.to_vec())?;
        Ok(ArrowReaderMetadata::try_new(self.footer().clone(), options)?)
    }

    /// For batches that have only the leaves that are used, as in `schema`.
    fn projector(&self, schema: &Schema) -> Result<Projector> {
        let outputs = self.scan.projection.iter().zip(self.settings.output_schema.fields());
        let outputs = outputs.map(|(expression, output)| {
            let expression = reassign_expr_columns(expression.clone(), schema)?;
            Ok(ProjectionExpr::new(expression, output.name()))
        });
        ProjectionExprs::new(outputs.collect::<Result<Vec<_>>>()?).make_projector(schema)
    }

    fn project(
        &self,
        parts: &RecordBatch,
        schema: &SchemaRef,
        projector: &Projector,
    ) -> Result<RecordBatch> {
        let columns = joined_columns(schema.fields(), parts.columns())?;
        let whole = batch_with_row_count(schema, columns, parts.num_rows())?;
        let (_, columns, rows) = projector.project_batch(&whole)?.into_parts();
        batch_with_row_count(&self.settings.output_schema, columns, rows)
    }

    /// Those of `rows` that pass the filter, or `None` if none does. Each of its terms is a pass, which gives the numbers of the rows.
    async fn filter(
        &mut self,
        options: &ArrowReaderOptions,
        group: usize,
        mut rows: RowSelection,
    ) -> Result<Option<RowSelection>> {
        let Some(filter) = &self.scan.filter else { return Ok(Some(rows)) };
        let reorders = self.settings.reorders_filters;
        let filter =
            build_row_filter(filter, &self.scan.schema, self.footer(), reorders, &self.metrics)?;
        let number = Field::new("row", DataType::Int64, false).with_extension_type(RowNumber);
        for term in filter.into_iter().flat_map(RowFilter::into_predicates) {
            self.file.load_offset_index_for(&rows).await?;
            let metadata = self.metadata(options, &[number.clone().into()])?;
            let all = metadata.parquet_schema().num_columns();
            let leaves = Vec::from_iter((0..all).filter(|&it| term.projection().leaf_included(it)));
            let numbers = self.pass(metadata, group, &rows, &leaves, |decoder| {
                let filter = RowFilter::new(vec![term]);
                decoder.with_projection(ProjectionMask::none(all)).with_row_filter(filter)
            });
            let passing = selections(numbers, self.footer()).try_next().await?;
            let Some((_, passing)) = passing else { return Ok(None) };
            rows = passing;
        }
        Ok(Some(rows))
    }

    /// At most `limit` of these `rows`, with the columns of all the passes side by side.
    async fn read_strands(
        &mut self,
        options: &ArrowReaderOptions,
        group: usize,
        rows: RowSelection,
        limit: usize,
    ) -> Result<BatchStream> {
        self.file.load_offset_index_for(&rows).await?;
        let Settings { virtual_columns, share, is_encrypted, spiller, .. } = &*self.settings;
        let read = |strands: &[Strand], is_last: bool| {
            let metadata = self.metadata(options, if is_last { virtual_columns } else { &[] })?;
            let leaves = leaves_of(strands);
            let (schema, mask) = (schema_of(&metadata, &leaves)?, mask_of(&metadata, &leaves));
            let rows = self.pass(metadata, group, &rows, &leaves, |decoder| {
                decoder.with_projection(mask).with_limit(limit)
            });
            Ok(batches(schema, rows))
        };
        let Some(spiller) = spiller else { return read(&self.strands, true) };
        let headers = (!is_encrypted).then(|| self.file.clone());
        let strands = GroupStrands::new(self.footer().row_group(group), &self.strands);
        let passes = strands.passes(*share, headers).await?.into_iter();
        let end = self.strands.len();
        spiller.read(passes.map(|it| read(&self.strands[it.clone()], it.end == end))).await
    }

    /// Runs a decoder that fetches these `leaves` of a row group. `finish` says what it does with them.
    fn pass(
        &self,
        metadata: ArrowReaderMetadata,
        group: usize,
        rows: &RowSelection,
        leaves: &[usize],
        finish: impl FnOnce(Decoder) -> Decoder,
    ) -> FileRows {
        let call_bytes = self.settings.share / CALL_DIVISOR;
        let windows = Windows::new(self.footer(), group, leaves, rows, call_bytes);
        decoded(self.file.clone(), windows, |pages| {
            let decoder = Decoder::new_with_metadata(pages, metadata)
                .with_row_groups(vec![group])
                .with_row_selection(rows.clone())
                .with_batch_size(self.settings.batch_rows);
            finish(decoder)
        })
    }
}

fn mask_of(metadata: &ArrowReaderMetadata, leaves: &[usize]) -> ProjectionMask {
    ProjectionMask::leaves(metadata.parquet_schema(), leaves.iter().copied())
}

/// The schema of a decoder's batches, if it reads these `leaves`.
fn schema_of(metadata: &ArrowReaderMetadata, leaves: &[usize]) -> Result<SchemaRef> {
    let idle = ParquetRecordBatchReaderBuilder::new_with_metadata(Bytes::new(), metadata.clone());
    let idle = idle.with_row_groups(Vec::new()).with_batch_size(1);
    Ok(idle.with_projection(mask_of(metadata, leaves)).build()?.schema())
}
