# Every state and option of community.general's Nomad modules, on an agent that has not been bootstrapped.
- hosts: localhost
  gather_facts: false
  vars:
    at: { host: 127.0.0.1, port: "{{ api_port }}", use_ssl: false, timeout: 60 }
    root: "{{ at | combine({ 'token': bootstrap.result.secret_id }) }}"
    team: "{{ root | combine({ 'namespace': 'default' }) }}"
    hcl: |
      job "web" {
        group "g" {
          task "t" {
            driver = "raw_exec"
            config {
              command = "/bin/sleep"
              args    = ["600"]
            }
          }
        }
      }
    json:
      ID: nightly
      Name: nightly
      Type: batch
      Periodic: { Enabled: true, Spec: "@yearly", SpecType: cron }
      TaskGroups: [{ Name: g, Tasks: [{ Name: t, Driver: raw_exec, Config: { command: /bin/true } }] }]
  tasks:
    - community.general.nomad_token:
        { host: 127.0.0.1, port: "{{ api_port }}", use_ssl: false, timeout: 60, token_type: bootstrap, state: present }
      register: bootstrap
      failed_when: bootstrap.result.type != "management" or not bootstrap.result.hash

    - module_defaults:
        community.general.nomad_token: "{{ root }}"
        community.general.nomad_job: "{{ team }}"
        community.general.nomad_job_info: "{{ team }}"
      block:
        - community.general.nomad_token: { name: ci, policies: [read], global_replicated: true, state: present }
          register: made
          failed_when: made.result.policies != ["read"] or not made.result.global
        - community.general.nomad_token: { name: ci, token_type: management, global_replicated: true, state: present }
          register: it
          failed_when: it.result.secret_id != made.result.secret_id or it.result.hash == made.result.hash
        - community.general.nomad_token: { name: ci, state: absent }
          register: it
          failed_when: it.msg != "ACL token deleted."

        - community.general.nomad_job: { content: "{{ hcl }}", state: present }
          register: it
          failed_when: not it.changed or not it.result.EvalID
        - community.general.nomad_job: { content: "{{ hcl }}", state: present }
          register: it
          failed_when: it.result.Diff.Type != "None"
        - community.general.nomad_job: { content: "{{ json | to_json }}", content_format: json, state: present }
          register: it
          failed_when: not it.changed or not it.result.JobModifyIndex
        - community.general.nomad_job: { name: nightly, state: absent }
          register: it
          failed_when: not it.changed or not it.result.JobModifyIndex
        - community.general.nomad_job: { name: nightly, force_start: true, state: present }
          check_mode: true
          register: it
          failed_when: not it.changed or it.result.Error != ""
        - community.general.nomad_job: { name: nightly, force_start: true, state: present }
          register: it
          failed_when: not it.changed or not it.result.JobModifyIndex
        - community.general.nomad_job: { content: "{{ hcl }}", state: absent }
          register: it
          failed_when: not it.changed or not it.result.EvalID
        - community.general.nomad_job_info: {}
          register: it
          failed_when: it.result | map(attribute="Stop") | list != [false, true]
