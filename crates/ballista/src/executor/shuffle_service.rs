//! Serving shuffle files in small pieces.
//!
//! Ballista's Flight service gives each transfer a buffer of 8 MiB, and copies its pieces twice more. An
//! executor serves as many transfers as the others have tasks, so this one sends whole blocks itself, in the
//! same protocol. Everything else goes to Ballista's.

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, PollInfo,
    SchemaResult, Ticket,
};
use async_trait::async_trait;
use ballista_core::error::BallistaError;
use ballista_core::execution_plans::create_shuffle_path;
use ballista_core::execution_plans::sort_shuffle::{ShuffleIndex, get_index_path};
use ballista_core::serde::decode_protobuf;
use ballista_core::serde::scheduler::{Action as ShuffleAction, ShuffleFileKind, ShuffleLayout};
use ballista_executor::flight_service::BallistaFlightService;
use futures::{StreamExt, TryStreamExt, stream};
use std::os::unix::fs::FileExt;
use std::{fs::File, ops::Range, sync::Arc};
use tonic::{Request, Response, Status, Streaming};

/// The type of the Flight action that asks for a file's bytes.
const BLOCK_ACTION: &str = "IO_BLOCK_TRANSPORT";
const PIECE_BYTES: u64 = 256 << 10;

pub struct ShuffleService {
    stock: BallistaFlightService,
    work_dir: String,
}

/// The parts of a file that make up a block, in the order that they are sent.
struct Block {
    file: Arc<File>,
    ranges: Vec<Range<u64>>,
}

impl ShuffleService {
    pub fn new(work_dir: String) -> Self {
        Self { stock: BallistaFlightService::new(work_dir.clone()), work_dir }
    }
}

/// Opens the block that `action` asks for. `None` if it asks for something else.
fn open_block(work_dir: &str, action: &Action) -> Result<Option<Block>, BallistaError> {
    if action.r#type != BLOCK_ACTION {
        return Ok(None);
    }
    let ShuffleAction::FetchPartition {
        job_id,
        stage_id,
        partition_id,
        file_id,
        layout,
        file_kind,
        byte_ranges,
        ..
    } = decode_protobuf(&action.body)?;
    if !matches!(file_kind, ShuffleFileKind::Data) || !byte_ranges.is_empty() {
        return Ok(None);
    }
    let has_all_partitions = matches!(layout, ShuffleLayout::Sort);
    let path = create_shuffle_path(
        work_dir,
        &job_id,
        stage_id,
        partition_id,
        file_id,
        has_all_partitions,
    )?;
    let file = Arc::new(File::open(&path)?);
    if !has_all_partitions {
        let whole_file = 0..file.metadata()?.len();
        let ranges = vec![whole_file];
        return Ok(Some(Block { file, ranges }));
    }
    let index = ShuffleIndex::read_from_file(&get_index_path(&path))?;
    if partition_id >= index.partition_count() {
        return Ok(None);
    }
    // The header has the schema, which a partition with no rows would lack.
    let header = 0..index.header_end_offset() as u64;
    let (start, end) = index.get_partition_range(partition_id);
    Ok(Some(Block { file, ranges: vec![header, start as u64..end as u64] }))
}

/// Runs `work` where it may wait for the disk.
async fn on_blocking_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, BallistaError> + Send + 'static,
) -> Result<T, Status> {
    let outcome = tokio::task::spawn_blocking(work).await;
    let outcome = outcome.map_err(|error| Status::internal(error.to_string()))?;
    outcome.map_err(|error| Status::internal(format!("cannot read a shuffle file: {error}")))
}

type Reply<T> = Result<Response<T>, Status>;

#[async_trait]
impl FlightService for ShuffleService {
    type DoActionStream = <BallistaFlightService as FlightService>::DoActionStream;
    type DoExchangeStream = <BallistaFlightService as FlightService>::DoExchangeStream;
    type DoGetStream = <BallistaFlightService as FlightService>::DoGetStream;
    type DoPutStream = <BallistaFlightService as FlightService>::DoPutStream;
    type HandshakeStream = <BallistaFlightService as FlightService>::HandshakeStream;
    type ListActionsStream = <BallistaFlightService as FlightService>::ListActionsStream;
    type ListFlightsStream = <BallistaFlightService as FlightService>::ListFlightsStream;

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let (work_dir, action) = (self.work_dir.clone(), request.get_ref().clone());
        let block = on_blocking_thread(move || open_block(&work_dir, &action)).await?;
        let Some(Block { file, ranges }) = block else {
            return self.stock.do_action(request).await;
        };
        let pieces = ranges.into_iter().flat_map(|Range { start, end }| {
            (start..end).step_by(PIECE_BYTES as usize).map(move |at| at..end.min(at + PIECE_BYTES))
        });
        let read = move |piece: Range<u64>| {
            let file = file.clone();
            on_blocking_thread(move || {
                let mut bytes = vec![0; (piece.end - piece.start) as usize];
                file.read_exact_at(&mut bytes, piece.start)?;
                Ok(bytes)
            })
        };
        let replies = stream::iter(pieces).then(read).map_ok(arrow_flight::Result::new);
        Ok(Response::new(Box::pin(replies)))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        self.stock.do_get(request).await
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        self.stock.do_put(request).await
    }

    async fn do_exchange(
        &self,
        request: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        self.stock.do_exchange(request).await
    }

    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        self.stock.handshake(request).await
    }

    async fn list_actions(&self, request: Request<Empty>) -> Reply<Self::ListActionsStream> {
        self.stock.list_actions(request).await
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        self.stock.list_flights(request).await
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        self.stock.get_flight_info(request).await
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        self.stock.poll_flight_info(request).await
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        self.stock.get_schema(request).await
    }
}
