// The fields that the pages read of the API's answers about environments.

interface QuotaAmounts extends Resources {
  Allocs: number;
}

interface Environment {
  Name: string;
  Description: string;
  Life: string;
  Suspended: boolean;
  ExpiresAt: string | null;
  Quota: QuotaAmounts;
  Usage: QuotaAmounts;
  Workers: { Name: string; State: string; Restarts: number; LastError: string }[];
  Progress?: string;
  LeftBehind?: string[];
}
