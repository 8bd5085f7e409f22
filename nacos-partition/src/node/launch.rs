//! The order in which a node starts: checks, then Nacos, then the leases, then the threads.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::lifecycle::run_node;
use super::prepare::Preparer;
use super::sessions::create_shards;
use super::settings::ItemSource;
use super::{Builder, Node, Shared, job_selection};
use crate::Error;
use crate::config::Config;
use crate::job::Descriptor;
use crate::nacos::Watcher;
use crate::runtime::{JobHandle, NodeContext, NodeMetrics, SessionDriver};
use crate::storage::{Databases, STARTUP_TIMEOUT};
use crate::threads::spawn_thread;

/// Reads the settings, connects to `[database]` and prepares its metadata tables.
pub(super) async fn create_preparer(
    builder: &mut Builder,
    config: Config,
    descriptors: &[&'static Descriptor],
    is_dry_run: bool,
) -> Result<(Preparer, Option<ItemSource>), Error> {
    let needs_connection = |job: &&Descriptor| {
        (job.handler)().requirements.connection.is_some() || job.after_round.is_some()
    };
    let databases = Databases::new(&config, descriptors.iter().any(needs_connection)).await?;
    let mut item_source = ItemSource::new(&config)?;
    let item = match &mut item_source {
        Some(source) => source.read_first_item().await?,
        None => Default::default(),
    };
    let preparer = Preparer {
        config,
        item,
        databases: Arc::new(databases),
        states: Arc::new(std::mem::take(&mut builder.states)),
        memory_budget: Default::default(),
        is_trial: builder.trial_sink.is_some(),
        is_dry_run,
    };
    preparer
        .prepare_schema(preparer.databases.get_default())
        .await?;
    Ok((preparer, item_source))
}

pub(super) async fn launch_node(mut builder: Builder) -> Result<Node, Error> {
    let config = builder.load_config()?;
    let descriptors = job_selection::select_jobs(&config, builder.only.as_deref())?;
    #[cfg(feature = "admin")]
    let admin_server = super::admin::AdminServer::bind(&config).await?;
    #[cfg(not(feature = "admin"))]
    if config.admin.is_some() {
        tracing::warn!("[admin] is ignored; enable the `admin` feature of nacos-partition");
    }
    let (preparer, item_source) =
        create_preparer(&mut builder, config.clone(), &descriptors, false).await?;
    let mut plan = preparer.prepare_jobs(&descriptors).await?;
    #[cfg(feature = "testing")]
    if preparer.is_trial {
        super::prepare::prepare_trial(&plan, builder.trial_rerun).await?;
    }

    let (weight_sender, weight) = watch::channel(config.node.weight);
    let watcher = match &config.nacos {
        Some(nacos) => Some(Watcher::start(nacos, &config.node, weight.clone()).await?),
        None => None,
    };
    let (stopped, refresh_signal) = (CancellationToken::new(), Arc::new(Notify::new()));
    let context = Arc::new(NodeContext {
        metrics: NodeMetrics::new(&config.database, stopped.clone()),
        trial_sink: builder.trial_sink,
        handles: Mutex::default(),
    });
    let build_handle = |job| JobHandle::new(job, &context, refresh_signal.clone());
    let jobs = Vec::from_iter(plan.jobs.into_iter().map(build_handle));
    let shards = create_shards(&jobs, plan.databases.remove(0), &refresh_signal);
    let session = Arc::new(SessionDriver::new(
        preparer.databases.get_default().clone(),
        [jobs.clone(), shards].concat(),
        refresh_signal,
        config.node.lease,
        weight.clone(),
        watcher.as_ref(),
        context.metrics.clone(),
    ));
    let shared = Arc::new(Shared {
        config,
        preparer,
        context,
        jobs,
        sessions: Mutex::new(vec![session.clone()]),
        session,
        supervisor: Arc::default(),
        stopped,
        thread: Mutex::default(),
        drivers: Mutex::default(),
        #[cfg(feature = "admin")]
        admin_server,
    });
    let join_default = async {
        let joined = shared.session.join_cluster().await;
        joined.map_err(Error::from_database_step("take a lease"))
    };
    let join_named = |shards| shared.join_database(shards, &weight, watcher.as_ref());
    let join_named = join_all(plan.databases.into_iter().map(join_named));
    let (default_result, named_results) = tokio::join!(join_default, join_named);
    if let Some(error) = default_result
        .err()
        .or(named_results.into_iter().find_map(Result::err))
    {
        tokio::join!(
            shared.leave_databases(false),
            join_all(watcher.map(Watcher::stop))
        );
        return Err(error);
    }

    let sessions = shared.sessions.lock().clone();
    let thread = (sessions
        .iter()
        .try_for_each(|session| shared.start_drivers(session)))
    .and_then(|()| {
        let node = run_node(
            shared.clone(),
            plan.unreachable_names,
            watcher,
            item_source,
            weight_sender,
        );
        spawn_thread("np-coordinator".into(), node)
    })
    .inspect_err(|_| {
        shared
            .context
            .list_handles()
            .iter()
            .for_each(|job| job.halted.cancel())
    })
    .map_err(|error| Error::Node(format!("could not start a thread: {error}")))?;
    *shared.thread.lock() = Some(thread);
    // So that `slots` and `owner_of` can answer as soon as `start` returns.
    let _ = timeout(STARTUP_TIMEOUT, shared.session.first_read.cancelled()).await;
    Ok(Node(shared))
}
