//! Codecs that know Forebay's nodes and tables, and leave all else to another.

use super::{Fill, Node, Skipped, TicketScan};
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

/// Begins what is ours. No Protocol Buffers message begins with a zero.
const MARK: &[u8] = b"\0forebay1";

fn write(message: &impl Message, bytes: &mut Vec<u8>) {
    bytes.extend([MARK, &message.encode_to_vec()].concat());
}

fn read<M: Message + Default>(bytes: &[u8]) -> Option<Result<M>> {
    let message = M::decode(bytes.strip_prefix(MARK)?);
    Some(
        message.map_err(|error| {
            internal_datafusion_err!("a plan of Forebay's cannot be read: {error}")
        }),
    )
}

macro_rules! delegate {
    ($($method:ident($($name:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $method(&self, $($name: $type),*) -> Result<$output> {
            self.inner.$method($($name),*)
        })*
    };
}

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

/// All that a scheduler needs to fill a cache. Every query carries it, so a scheduler that has
/// restarted, or has let the cache expire, can still answer.
#[derive(Clone, Message)]
pub struct CacheDefinition {
    #[prost(bytes = "vec", tag = "1")]
    pub id: Vec<u8>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "3")]
    pub plan: bytes::Bytes,
}

type Define = fn(&dyn TableProvider) -> Option<&CacheDefinition>;
type Provide = dyn Fn(CacheDefinition, SchemaRef) -> Result<Arc<dyn TableProvider>> + Send + Sync;

pub struct LogicalCodec {
    pub inner: Arc<dyn LogicalExtensionCodec>,
    /// The definition of a table that is a cache.
    pub define: Define,
    /// The table for a definition. Only a scheduler has one.
    pub provide: Option<Box<Provide>>,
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
        match self.provide.as_ref().zip(read(bytes)) {
            Some((provide, definition)) => provide(definition?, schema),
            None => self.inner.try_decode_table_provider(bytes, name, schema, context),
        }
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let Some(definition) = (self.define)(&*table) else {
            return self.inner.try_encode_table_provider(name, table, bytes);
        };
        write(definition, bytes);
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

/// A skipped branch if it says so, a scan if it has `scan`, and otherwise a fill.
#[derive(Message)]
struct NodeMessage {
    #[prost(string, tag = "1")]
    fill: String,
    #[prost(message, required, tag = "2")]
    table_schema: proto::Schema,
    #[prost(message, tag = "3")]
    scan: Option<ScanMessage>,
    #[prost(bool, tag = "4")]
    is_skipped: bool,
}

#[derive(Message)]
struct ScanMessage {
    #[prost(uint64, repeated, tag = "1")]
    columns: Vec<u64>,
    #[prost(message, repeated, tag = "2")]
    filters: Vec<LogicalExprNode>,
    #[prost(uint64, optional, tag = "3")]
    limit: Option<u64>,
}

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
        let Some(NodeMessage { fill, table_schema, scan, is_skipped }) = read(bytes).transpose()?
        else {
            return self.inner.try_decode(bytes, inputs, context, converter);
        };
        let [input] = inputs else { return internal_err!("a node of Forebay's has one input") };
        if is_skipped {
            return Ok(Node::<Skipped>::plan(Skipped::OnExecutor, input.clone()));
        }
        let table_schema = Arc::new(Schema::try_from(&table_schema)?);
        let Some(ScanMessage { columns, filters, limit }) = scan else {
            return Ok(Node::<Fill>::plan(Fill { name: fill, table_schema }, input.clone()));
        };
        // The table's statistics would be wrong for one task's part of it.
        let table = (table_schema.clone(), Statistics::new_unknown(&table_schema));
        let columns = columns.into_iter().map(|at| at as usize).collect();
        let filters = parse_exprs(&filters, context, &DefaultLogicalExtensionCodec {})?;
        let scan = TicketScan::new(fill, table, columns, filters, limit.map(|rows| rows as usize))?;
        Ok(Node::<TicketScan>::plan(scan, input.clone()))
    }

    fn try_encode(
        &self,
        node: PlanRef,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if node.is::<Node<Skipped>>() {
            write(&NodeMessage { is_skipped: true, ..Default::default() }, bytes);
            return Ok(());
        }
        let (fill, schema, scan) = if let Some(Node::<Fill> { role, .. }) = node.downcast_ref() {
            (&role.name, &role.table_schema, None)
        } else if let Some(Node::<TicketScan> { role, .. }) = node.downcast_ref() {
            let scan = ScanMessage {
                columns: role.columns.iter().map(|&at| at as u64).collect(),
                filters: serialize_exprs(&role.filters, &DefaultLogicalExtensionCodec {})?,
                limit: role.limit.map(|rows| rows as u64),
            };
            (&role.fill, &role.table_schema, Some(scan))
        } else {
            return self.inner.try_encode(node, bytes, converter);
        };
        write(
            &NodeMessage {
                fill: fill.clone(),
                table_schema: schema.as_ref().try_into()?,
                scan,
                is_skipped: false,
            },
            bytes,
        );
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
