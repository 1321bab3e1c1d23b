// The JSON of the dashboard's server. Only the type checker reads this file.

export interface Entry {
  id: number;
  time: string;
  last_time: string;
  count: number;
  sandbox: string;
  verdict: "allowed" | "blocked";
  layer: string;
  reason: string;
  remedy: string | null;
  protocol: string;
  host: string;
  port: number;
  method: string | null;
  path: string | null;
  status: number | null;
  credential: string | null;
  process: string;
  pid: number | null;
  command: string;
  sent: number;
  received: number;
  milliseconds: number | null;
  captured: boolean;
}

export interface Page {
  entries: Entry[];
  next: number | null;
  newest: number;
  under_way: Entry[];
}

export interface Question {
  sandbox: string;
  rule: string;
  host: string;
  port: number;
  process: string;
  command: string;
  attempts: number;
  until: string;
}

export interface Sums {
  allowed: number;
  blocked: number;
  sent: number;
  received: number;
}

export interface Sandbox {
  id: string;
  name: string;
  layers: { ebpf: boolean; nftables: boolean } | null;
  mode: string | null;
  learn_until: string | null;
  capture: string | string[] | null;
  faults: string[];
}

export interface Attempts {
  entry: Entry;
  count: number;
  commands: string[];
  rule: string | null;
  private: boolean;
  settled: "allow" | "deny" | null;
}

export interface Statement {
  effect: "allow" | "deny";
  rule: string;
  origin: string;
  tunnel: boolean;
  private: boolean;
  until: string | null;
  hits: number;
  about?: string;
  members?: string[];
}

export interface Overview {
  sandboxes: Sandbox[];
  start: number;
  step: number;
  periods: Sums[];
  hosts: [string, Sums][];
  blocked: { groups: Attempts[]; more: boolean };
  rules: Statement[];
  rule_count: number;
  lost: Record<string, number>;
  forwarding: string[];
  trimmed: number;
  missed_captures: number;
}

export interface Message {
  headers: [string, string][];
  size: number;
  cut: boolean;
  text: string | null;
  start: string;
}

export interface Exchange {
  method: string;
  url: string;
  version: string;
  status: number;
  wait: number;
  duration: number;
  request: Message;
  response: Message;
}

export interface Detail {
  entry: Entry;
  captures: [number, number][];
}

export type Order = { sandbox: string; action: string } & Record<string, unknown>;
export type Child = Node | string | number | false | null | undefined | Child[];
export type Attributes = Record<string, string | number | boolean | null | undefined>;
