// What a dashboard's JSON must be, from Grafana's own types. An unknown key is an error too.
import type * as grafana from "@grafana/schema";
import type * as bargauge from "@grafana/schema/dist/esm/raw/composable/bargauge/panelcfg/x/BarGaugePanelCfg_types.gen";
import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as timeline from "@grafana/schema/dist/esm/raw/composable/statetimeline/panelcfg/x/StateTimelinePanelCfg_types.gen";
import type * as table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as timeseries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON holds the values of enums, not their members.
export type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

type Plugin<Type, Options, Custom> = Omit<grafana.Panel, "type" | "options" | "fieldConfig"> & {
  type: Type;
  options?: Options;
  fieldConfig: Omit<grafana.FieldConfigSource, "defaults"> & {
    defaults: Omit<grafana.FieldConfig, "custom"> & { custom?: Custom };
  };
};

type Panel =
  | grafana.RowPanel
  | Plugin<"bargauge", bargauge.Options, never>
  | Plugin<"stat", stat.Options, never>
  | Plugin<"state-timeline", timeline.Options, timeline.FieldConfig>
  | Plugin<"table", table.Options, table.FieldConfig>
  | Plugin<"timeseries", timeseries.Options, timeseries.FieldConfig>;

// The schema leaves these keys to the Prometheus data source, and to each kind of variable.
type Annotation = grafana.AnnotationQuery & {
  expr: string;
  step: string;
  titleFormat: string;
  useValueForTime?: boolean;
};
type Variable = grafana.VariableModel & { definition?: string; auto?: boolean; auto_min?: string; auto_count?: number };

export type Dashboard = Json<
  Omit<grafana.Dashboard, "panels" | "annotations" | "templating"> & {
    panels: Panel[];
    annotations: { list: Annotation[] };
    templating: { list: Variable[] };
  }
>;
