// The fields that the pages read of the API's answers about environments.

interface Footprint extends Room {
  Allocs: number;
}

interface Environment {
  Name: string;
  Description: string;
  Life: string;
  Suspended: boolean;
  ExpiresAt: string | null;
  Quota: Footprint;
  Usage: Footprint;
  Workers: { Name: string; State: string; Restarts: number; LastError: string }[];
  Progress?: string;
  LeftBehind?: string[];
}
