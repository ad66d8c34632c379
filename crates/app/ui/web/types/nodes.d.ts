// The fields that the pages read of the API's answers about nodes.

interface Resources {
  CPU: number;
  MemoryMB: number;
}

interface OverviewNode {
  ID: string;
  Name: string;
  Datacenter: string;
  NodePool: string;
  Status: string;
  Drain: boolean;
  Eligible: boolean;
  Capacity: Resources;
  Allocated: Resources;
  Allocs: number;
}

interface ClusterNode {
  ID: string;
  Name: string;
  Datacenter: string;
  NodePool: string;
  NodeClass: string;
  HTTPAddr: string;
  Status: string;
  Drain: boolean;
  SchedulingEligibility: string;
  DrainStrategy: { ForceDeadline: string | null; StartedAt: string } | null;
  Attributes: Record<string, string>;
  Meta: Record<string, string>;
  Drivers: Record<string, { Detected: boolean; Healthy: boolean; HealthDescription: string }>;
  HostVolumes: Record<string, { Path: string; ReadOnly: boolean }>;
  Events: { Message: string; Subsystem: string; Timestamp: string }[];
}

interface HostStats {
  Memory: { Total: number; Used: number };
  CPU: { TotalPercent: number }[];
}
