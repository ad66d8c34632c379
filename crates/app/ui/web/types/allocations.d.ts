// The fields that the pages read of the API's answers about allocations.

interface Alloc {
  ID: string;
  Name: string;
  Namespace: string;
  JobID: string;
  JobVersion: number;
  NodeID: string;
  NodeName: string;
  TaskGroup: string;
  ClientStatus: string;
  DesiredStatus: string;
  DesiredDescription: string;
  DeploymentStatus: { Healthy: boolean | null; Canary: boolean } | null;
  TaskStates: Record<string, TaskState>;
  NextAllocation: string;
  CreateTime: number;
  ModifyTime: number;
}

interface FullAlloc extends Alloc {
  PreviousAllocation: string;
  AllocatedResources: {
    Tasks: Record<string, { Cpu: { CpuShares: number }; Memory: { MemoryMB: number } }>;
    Shared: { Ports: { Label: string; Value: number; To: number; HostIP: string }[] };
  };
}

interface TaskState {
  State: string;
  Failed: boolean;
  Restarts: number;
  Events: { Type: string; Time: number; DisplayMessage: string; FailsTask: boolean }[];
}

interface AllocStats {
  Tasks: Record<
    string,
    { ResourceUsage: { MemoryStats: { RSS: number; Usage: number }; CpuStats: { TotalTicks: number } } }
  >;
}

interface Check {
  Check: string;
  Service: string;
  Status: string;
  Output: string;
}
