// The fields that the pages read of the API's answers about services and registries.

interface OverviewService {
  Name: string;
  Namespace: string;
  Instances: number;
  Healthy: number;
  Jobs: string[];
  Tags: string[];
}

interface Instance {
  ID: string;
  ServiceName: string;
  Namespace: string;
  JobID: string;
  AllocID: string;
  NodeID: string;
  Datacenter: string;
  Address: string;
  Port: number;
  Tags: string[];
  Healthy: boolean;
  Status: string;
}

interface Registry {
  Name: string;
  Type: string;
  InSync: boolean;
  LastResync: string | null;
  Error: string;
  Services: SyncedService[];
}

interface SyncedService {
  Namespace: string;
  Name: string;
  Instances: number;
  InSync: boolean;
  LastError: string;
  LastErrorTime: string | null;
  Warning: string;
}
