//! The codecs that carry Forebay's tables and plan nodes between processes.
//!
//! | Codec | From, to | Carries |
//! |---|---|---|
//! | [`LogicalCodec`] | Client to scheduler | A cache, as its [`CacheDefinition`] |
//! | [`PhysicalCodec`] | Scheduler to executor | [`FillWriter`], [`TicketScan`], [`SkippedBranch`] and [`FileETags`] |
//!
//! Each wraps the codec that the process would otherwise use, which is Ballista's or the user's.
//! What is ours is written as [`PREFIX`] and then a Protocol Buffers message, and all else is left
//! to the inner codec. The prefix and the messages' tags are the wire format, and must not change.

use super::{FileETags, FillWriter, ScannedFill, SkippedBranch, TicketScan, UnaryExec};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{Statistics, TableReference, internal_datafusion_err, internal_err};
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{
    AggregateUDF, Extension, HigherOrderUDF, LogicalPlan, ScalarUDF, WindowUDF,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::proto_decode::PhysicalExprDecodeCtx;
use datafusion::physical_expr_common::physical_expr::proto_encode::PhysicalExprEncodeCtx;
use datafusion_proto::logical_plan::{
    DefaultLogicalExtensionCodec, LogicalExtensionCodec, from_proto::parse_exprs,
    to_proto::serialize_exprs,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::LogicalExprNode;
use datafusion_proto_common::protobuf_common as proto;
use forebay_datafusion::internal::PlanRef;
use prost::Message;
use std::{fmt, sync::Arc};

/// Marks the bytes that follow as Forebay's. No Protocol Buffers message begins with a zero, so a
/// message of Ballista's or DataFusion's cannot be mistaken for ours.
const PREFIX: &[u8] = b"\0forebay1";

fn write_message(message: &impl Message, bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(PREFIX);
    bytes.extend(message.encode_to_vec());
}

/// Decodes what [`write_message`] wrote. Returns `None` if the bytes are the inner codec's.
fn read_message<M: Message + Default>(bytes: &[u8]) -> Option<Result<M>> {
    let malformed = |error| internal_datafusion_err!("a plan of Forebay's cannot be read: {error}");
    Some(M::decode(bytes.strip_prefix(PREFIX)?).map_err(malformed))
}

/// Defines trait methods that only call the same method of `self.inner`.
macro_rules! delegate {
    ($($method:ident($($name:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $method(&self, $($name: $type),*) -> Result<$output> {
            self.inner.$method($($name),*)
        })*
    };
}

/// Delegates the methods for user-defined functions, which both codec traits have.
macro_rules! delegate_functions {
    () => {
        delegate! {
            try_decode_udf(name: &str, bytes: &[u8]) -> Arc<ScalarUDF>;
            try_encode_udf(function: &ScalarUDF, bytes: &mut Vec<u8>) -> ();
            try_decode_udaf(name: &str, bytes: &[u8]) -> Arc<AggregateUDF>;
            try_encode_udaf(function: &AggregateUDF, bytes: &mut Vec<u8>) -> ();
            try_decode_udwf(name: &str, bytes: &[u8]) -> Arc<WindowUDF>;
            try_encode_udwf(function: &WindowUDF, bytes: &mut Vec<u8>) -> ();
            try_decode_higher_order_function(name: &str, bytes: &[u8]) -> Arc<HigherOrderUDF>;
            try_encode_higher_order_function(function: &HigherOrderUDF, bytes: &mut Vec<u8>) -> ();
        }
    };
}

/// All that the scheduler needs to fill a cache.
///
/// Every query that reads the cache carries it. So a scheduler that has restarted, or has let the
/// cache expire, can still answer the query.
#[derive(Clone, Message)]
pub struct CacheDefinition {
    /// The bytes of the UUID that the client gave the cache.
    #[prost(bytes = "vec", tag = "1")]
    pub id: Vec<u8>,
    /// The cache's name, for people to read. It need not be unique.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The encoded logical plan whose rows are cached. It may read other caches.
    #[prost(bytes = "bytes", tag = "3")]
    pub plan: bytes::Bytes,
    /// Whether it is filled again when the files that its plan reads change.
    #[prost(bool, tag = "4")]
    pub follows_files: bool,
}

type DefinitionOf = fn(&dyn TableProvider) -> Option<&CacheDefinition>;
type MakeProvider =
    dyn Fn(CacheDefinition, SchemaRef) -> Result<Arc<dyn TableProvider>> + Send + Sync;

/// Encodes caches on a client, and decodes them on the scheduler.
///
/// Each of the two has its own type for a cache, so each supplies the function for its direction.
pub struct LogicalCodec {
    pub inner: Arc<dyn LogicalExtensionCodec>,
    /// Returns a table's definition if the table is a cache. On the scheduler it finds none.
    pub definition_of: DefinitionOf,
    /// Makes the table that stands for a decoded definition. A client has no such function.
    pub make_provider: Option<Box<MakeProvider>>,
}

impl fmt::Debug for LogicalCodec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LogicalCodec").field(&self.inner).finish()
    }
}

impl LogicalExtensionCodec for LogicalCodec {
    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        name: &TableReference,
        schema: SchemaRef,
        context: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        match self.make_provider.as_ref().zip(read_message(bytes)) {
            Some((make_provider, definition)) => make_provider(definition?, schema),
            None => self.inner.try_decode_table_provider(bytes, name, schema, context),
        }
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let Some(definition) = (self.definition_of)(&*table) else {
            return self.inner.try_encode_table_provider(name, table, bytes);
        };
        write_message(definition, bytes);
        Ok(())
    }

    delegate! {
        try_decode(bytes: &[u8], inputs: &[LogicalPlan], context: &TaskContext) -> Extension;
        try_encode(node: &Extension, bytes: &mut Vec<u8>) -> ();
        try_decode_file_format(bytes: &[u8], context: &TaskContext) -> Arc<dyn FileFormatFactory>;
        try_encode_file_format(bytes: &mut Vec<u8>, format: Arc<dyn FileFormatFactory>) -> ();
    }
    delegate_functions!();
}

/// One of Forebay's physical nodes, without its input, which DataFusion encodes.
///
/// It is a [`SkippedBranch`] if `is_skipped` is set, or [`FileETags`] if it has `e_tags`, and then the other fields are
/// empty. Otherwise it is a [`TicketScan`] if it has `scan`, and a [`FillWriter`] if not.
#[derive(Message)]
struct NodeMessage {
    #[prost(string, tag = "1")]
    fill_name: String,
    #[prost(message, required, tag = "2")]
    table_schema: proto::Schema,
    #[prost(message, tag = "3")]
    scan: Option<ScanMessage>,
    #[prost(bool, tag = "4")]
    is_skipped: bool,
    #[prost(message, tag = "5")]
    e_tags: Option<ETagsMessage>,
}

#[derive(Message)]
struct ETagsMessage {
    #[prost(string, repeated, tag = "1")]
    by_file: Vec<String>,
}

/// What a [`TicketScan`] reads of its fill. The tickets themselves travel in its input.
#[derive(Message)]
struct ScanMessage {
    #[prost(uint64, repeated, tag = "1")]
    columns: Vec<u64>,
    #[prost(message, repeated, tag = "2")]
    filters: Vec<LogicalExprNode>,
    #[prost(uint64, optional, tag = "3")]
    limit: Option<u64>,
}

/// Encodes Forebay's physical nodes on the scheduler, and decodes them on executors.
#[derive(Debug)]
pub struct PhysicalCodec {
    pub inner: Arc<dyn PhysicalExtensionCodec>,
}

impl PhysicalExtensionCodec for PhysicalCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[PlanRef],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<PlanRef> {
        let Some(message) = read_message::<NodeMessage>(bytes).transpose()? else {
            return self.inner.try_decode(bytes, inputs, context, converter);
        };
        let NodeMessage { fill_name, table_schema, scan, is_skipped, e_tags } = message;
        let [input] = inputs else { return internal_err!("a node of Forebay's has one input") };
        if is_skipped {
            return Ok(UnaryExec::<SkippedBranch>::plan(SkippedBranch::OnExecutor, input.clone()));
        }
        if let Some(ETagsMessage { by_file }) = e_tags {
            return Ok(UnaryExec::<FileETags>::plan(FileETags(by_file), input.clone()));
        }
        let table_schema = Arc::new(Schema::try_from(&table_schema)?);
        let Some(ScanMessage { columns, filters, limit }) = scan else {
            let writer = FillWriter { fill_name, table_schema };
            return Ok(UnaryExec::<FillWriter>::plan(writer, input.clone()));
        };
        // Statistics are not sent: those of the whole fill would be wrong for one task's part of
        // it.
        let statistics = Statistics::new_unknown(&table_schema);
        let fill = ScannedFill { name: fill_name, schema: table_schema, statistics };
        let columns = columns.into_iter().map(|column| column as usize).collect();
        let filters = parse_exprs(&filters, context, &DefaultLogicalExtensionCodec {})?;
        let scan = TicketScan::new(fill, columns, filters, limit.map(|rows| rows as usize))?;
        Ok(UnaryExec::<TicketScan>::plan(scan, input.clone()))
    }

    fn try_encode(
        &self,
        node: PlanRef,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let message = if node.is::<UnaryExec<SkippedBranch>>() {
            NodeMessage { is_skipped: true, ..Default::default() }
        } else if let Some(UnaryExec::<FileETags> { operator, .. }) = node.downcast_ref() {
            let e_tags = Some(ETagsMessage { by_file: operator.0.clone() });
            NodeMessage { e_tags, ..Default::default() }
        } else if let Some(UnaryExec::<FillWriter> { operator, .. }) = node.downcast_ref() {
            NodeMessage {
                fill_name: operator.fill_name.clone(),
                table_schema: operator.table_schema.as_ref().try_into()?,
                ..Default::default()
            }
        } else if let Some(UnaryExec::<TicketScan> { operator, .. }) = node.downcast_ref() {
            let scan = ScanMessage {
                columns: operator.columns.iter().map(|&column| column as u64).collect(),
                filters: serialize_exprs(&operator.filters, &DefaultLogicalExtensionCodec {})?,
                limit: operator.limit.map(|rows| rows as u64),
            };
            NodeMessage {
                fill_name: operator.fill_name.clone(),
                table_schema: operator.table_schema.as_ref().try_into()?,
                scan: Some(scan),
                ..Default::default()
            }
        } else {
            return self.inner.try_encode(node, bytes, converter);
        };
        write_message(&message, bytes);
        Ok(())
    }

    delegate! {
        try_decode_expr(bytes: &[u8], inputs: &[Arc<dyn PhysicalExpr>], context: &PhysicalExprDecodeCtx<'_>)
            -> Arc<dyn PhysicalExpr>;
        try_encode_expr(node: &Arc<dyn PhysicalExpr>, bytes: &mut Vec<u8>, context: &PhysicalExprEncodeCtx<'_>)
            -> ();
    }
    delegate_functions!();
}
