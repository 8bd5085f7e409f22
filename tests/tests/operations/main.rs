//! The command, the dashboard and the metrics, against running nodes.

mod browser;
mod commands;
mod control;
mod dashboard;
mod doctor;
mod explain;
mod fixture;
mod http;
mod idle;
mod labels;
mod progress;
mod shards;
mod status;
