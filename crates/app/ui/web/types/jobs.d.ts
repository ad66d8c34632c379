// The fields that the pages read of the API's answers about jobs.

interface Finding {
  Code: string;
  Group?: string;
  Allocations?: string[];
  Message: string;
  Remedy: string;
}

interface Why {
  Summary: string;
  Findings: Finding[];
}

interface OverviewJob {
  ID: string;
  Namespace: string;
  Type: string;
  Periodic: boolean;
  Parameterized: boolean;
  Status: string;
  Version: number;
  SubmitTime: number;
  Desired: number | null;
  Starting: number;
  Running: number;
  Complete: number;
  Allocated: Resources;
  Finding: Finding | null;
  Placements?: { NodeID: string; Allocs: number; Allocated: Resources }[];
}

interface Job {
  ID: string;
  Namespace: string;
  ParentID: string;
  Type: string;
  Status: string;
  Stop: boolean;
  Stable: boolean;
  Priority: number;
  NodePool: string;
  Datacenters: string[];
  Version: number;
  VersionTag: { Name: string; Description: string } | null;
  SubmitTime: number;
  JobModifyIndex: number;
  Periodic: { Spec: string; Specs: string[] | null; TimeZone: string } | null;
  ParameterizedJob: object | null;
  TaskGroups: Group[];
}

interface Group {
  Name: string;
  Count: number;
  Scaling: { Min: number; Max: number } | null;
  Tasks: { Name: string; Driver: string; Config: Record<string, unknown>; Resources: Resources }[];
}

interface JobSummary {
  Summary: Record<string, Record<"Queued" | "Starting" | "Running" | "Failed" | "Complete" | "Lost", number>>;
}

interface Submission {
  Source: string;
  Format: string;
  Variables: string;
  VariableFlags: Record<string, string> | null;
}

interface Deployment {
  ID: string;
  JobVersion: number;
  Status: string;
  StatusDescription: string;
  CreateTime: number;
  TaskGroups: Record<string, DeploymentGroup>;
}

interface DeploymentGroup {
  AutoRevert: boolean;
  Promoted: boolean;
  RequireProgressBy: string | null;
  DesiredCanaries: number;
  DesiredTotal: number;
  PlacedAllocs: number;
  HealthyAllocs: number;
  UnhealthyAllocs: number;
}

interface Evaluation {
  ID: string;
  TriggeredBy: string;
  Status: string;
  StatusDescription?: string;
  CreateTime: number;
  FailedTGAllocs?: Record<string, PlacementMetrics>;
}

interface PlacementMetrics {
  NodesEvaluated: number;
  CoalescedFailures: number;
  ConstraintFiltered: Record<string, number>;
  DimensionExhausted: Record<string, number>;
  QuotaExhausted: string[];
}

interface Diff {
  Type: "None" | "Added" | "Deleted" | "Edited";
  Name?: string;
  Annotations?: string[];
  Fields: { Type: Diff["Type"]; Name: string; Old: string; New: string; Annotations: string[] }[];
  Objects: Diff[];
  TaskGroups?: Diff[];
  Tasks?: Diff[];
}

interface Plan {
  JobModifyIndex: number;
  Diff: Diff;
  Annotations: { DesiredTGUpdates: Record<string, Record<string, number>> };
  FailedTGAllocs: Record<string, PlacementMetrics> | null;
  WaitingFor?: string[];
  NextPeriodicLaunch: string | null;
  Warnings: string;
}
