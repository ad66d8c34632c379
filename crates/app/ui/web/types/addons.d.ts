// The fields that the pages read of the API's answers about add-ons.

interface Addons {
  State: string;
  ConvergeTasks: number;
  Error: string;
  Modules: Module[];
}

interface Module {
  Name: string;
  State: string;
  Reason: string;
  Error: string;
  Failures: number;
  RetryTime: number | null;
  Hooks: string[];
  Jobs: string[];
}

interface Queue {
  Name: string;
  Length: number;
  Tasks: {
    Type: string;
    Module: string;
    Hook: string;
    Contexts: number;
    State: string;
    Failures: number;
    Error: string;
  }[];
}
