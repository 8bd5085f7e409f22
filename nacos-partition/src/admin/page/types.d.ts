// The JSON of the API routes. These types mirror those of the `status` and `control` modules.

export interface Count {
  kind: "exact" | "estimate" | "at_least" | "unknown";
  rows?: number;
}

export interface Status {
  now: number;
  nodes: ClusterNode[];
  jobs: Job[];
  history: ChartPoint[];
}

export interface ChartPoint {
  at: number;
  jobs: Record<string, [rate: number, backlog: number | null]>;
}

export interface ClusterNode {
  id: string;
  address: string | null;
  host: string | null;
  state: "up" | "down" | "unknown";
  joined_at: number;
  down_since: number | null;
  reaches_nacos: boolean | null;
}

export interface Job {
  name: string;
  table: string;
  filter: string | null;
  due?: string;
  state: "running" | "idle" | "waiting" | "blocked" | "failing" | "paused" | "stopped";
  paused: string | null;
  problem: string | null;
  rate: number;
  backlog: Count;
  retrying: Count;
  parked: Count;
  skipped: Count;
  progress: { done: number; total: number; percent: number; basis: "ledger" | "nodes" } | null;
  time_left_ms: number | null;
  trend: number | null;
  round: Round | null;
  slots: number;
  divided_by: string;
  hashed: boolean;
  division: "modulo" | "hash" | "rebalanced" | "blocks";
  members: Member[];
  databases: Database[];
  settings: Setting[];
  setting_problems: string[];
}

export interface Setting {
  name: string;
  value: string | null;
  source: string;
  /** Empty if all nodes have this value. */
  nodes: string[];
}

export interface Round {
  number: number;
  open: boolean;
  scheduled_at: number;
  done: Count;
  next_at: number | null;
  triggered: boolean;
  rerun: boolean;
  waits_for: string[];
}

export interface Member {
  node: string;
  address: string | null;
  host: string | null;
  slots: { start: number; end: number } | null;
  backlog: Count;
  rate: number;
  in_flight: number;
  done: number;
  failed: number;
  idle: { reason: string; message: string } | null;
  oldest_running_ms: number | null;
  throttle: ThrottleReport[];
}

export interface ThrottleReport {
  database: string | null;
  limit: { signal: ThrottleSignal["signal"]; rows_per_second: number } | null;
  signals: ThrottleSignal[];
}

export interface ThrottleSignal {
  signal: "replica_lag" | "active_sessions" | "latency" | "query";
  state: "high" | "unknown";
  value: number | null;
  limit: number | null;
  problem: string | null;
}

export interface Database {
  name: string | null;
  shards: number;
  unreadable: number;
  uncounted: number;
  age_ms: number;
  backlog: Count;
  retrying: Count;
  parked: Count;
}

export type FailureState = "parked" | "retrying" | "skipped";

export interface FailedRow {
  key: string;
  state: FailureState;
  attempts: number;
  error: string;
  failed_at: number;
  next_at: number | null;
  round: number | null;
  shard: string | null;
}

export interface FailedRowPage {
  now: number;
  rows: FailedRow[];
  next: string | null;
  problems: string[];
}

export type RowState =
  | FailureState
  | "missing"
  | "done"
  | "not_work"
  | "not_due"
  | "next_round"
  | "queued"
  | "running"
  | "locked"
  | "blocked";

export interface Explanation {
  now: number;
  key: string;
  shard: string | null;
  state: RowState;
  work: boolean;
  reason: string;
  filter: string | null;
  conditions: { sql: string; value: "true" | "false" | "null" | "error"; error: string | null }[];
  due_at: number | null;
  running: { node: string; host: string | null; duration_ms: number } | null;
  read_error: string | null;
  paused: string | null;
  owner: { node: string; address: string | null; host: string | null; slot: number; slots: number } | null;
  behind: string | null;
  failure: FailedRow | null;
  problems: string[];
}

export interface RoundEntry {
  number: number;
  scheduled_at: number;
  started_at: number | null;
  ended_at: number | null;
  trigger: "schedule" | "operator" | "after";
  done: number;
  parked: number;
  skipped: number;
}

export interface RoundList {
  rounds: RoundEntry[];
  more: boolean;
}

export interface AuditEntry {
  at: number;
  action: string;
  arguments: string[];
  source: { channel: string; user: string | null; host: string | null };
  outcome: { ok: boolean; message: string } | null;
}

export interface AuditList {
  entries: AuditEntry[];
  more: boolean;
}

export type RowAction = "retry" | "skip" | "unskip";

export type Command = { job: string } & (
  | { action: "pause"; reason: string }
  | { action: "resume" }
  | { action: "tune"; values?: Record<string, string>; reset?: boolean }
  | { action: "trigger"; at?: string }
  | { action: RowAction; keys?: string[]; all?: boolean; round?: number | null; shard?: string | null }
);

/** The content of one tab for one job. It is created again whenever the route changes. */
export interface Panel {
  render(status: Status, job: Job): Element;
  /** Called after each poll of the status. */
  refresh?(job: Job): void;
}
