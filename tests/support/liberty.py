"""A made-up cell library whose delays can be worked out by hand, in picoseconds."""

from tilewright.hw_rtl.silicon.liberty import read_library

NAND2_UM2, FLIP_FLOP_UM2 = 3.192, 20
CLOCK_TO_OUTPUT, SETUP, PER_LOAD = 100, 30, 10
RISE, FALL = 20, 5
"""A gate's own delays. Each input is one unit of load."""


def _delays(rise, fall):
    """The tables are by load and then slew, the less usual way round."""
    times = {"cell_rise": rise, "cell_fall": fall, "rise_transition": 1, "fall_transition": 1}
    return "".join(
        f"""        {name} (by_load) {{
          values ("{time}, {time}", \\
                  "{time + 2 * PER_LOAD}, {time + 2 * PER_LOAD}");
        }}
"""
        for name, time in times.items()
    )


def _gate(name, area, function, inputs, sense):
    pins = "".join(f"    pin ({pin}) {{ direction : input; capacitance : 1; }}\n" for pin in inputs)
    arcs = "".join(
        f"""      timing () {{
        related_pin : "{pin}";
        timing_sense : {sense}_unate;
{_delays(RISE, FALL)}      }}
"""
        for pin in inputs
    )
    return f"""  cell ({name}) {{
    area : {area};
{pins}    pin (Y) {{
      direction : output;
      function : "{function}";
{arcs}    }}
  }}
"""


_GATES = (
    _gate("INV", 2, "!A", "A", "negative")
    + _gate("BUF", 3, "A", "A", "positive")
    + _gate("NOR2", 2.5, "!(A+B)", "AB", "negative")
    + _gate("WIDE_NAND2", 9, "!A | !B", "AB", "negative")
    + _gate("NAND2", NAND2_UM2, "(A B)'", "AB", "negative")
)

TEXT = f"""/* Made up for the tests. */
library (toy) {{
  delay_model : table_lookup;
  time_unit : "1ps";
  capacitive_load_unit (1, ff);
  lu_table_template (by_load) {{
    variable_1 : total_output_net_capacitance;
    variable_2 : input_net_transition;
    index_1 ("0, 2");
    index_2 ("0, 100");
  }}
{_GATES}  cell (DFF) {{
    area : {FLIP_FLOP_UM2};
    ff (IQ, IQN) {{ clocked_on : "CK"; next_state : "D"; }}
    pin (CK) {{ direction : input; clock : true; capacitance : 1; }}
    pin (D) {{
      direction : input;
      capacitance : 1;
      timing () {{
        related_pin : "CK";
        timing_type : setup_rising;
        rise_constraint (scalar) {{ values ("{SETUP}"); }}
        fall_constraint (scalar) {{ values ("{SETUP}"); }}
      }}
    }}
    pin (Q) {{
      direction : output;
      function : "IQ";
      timing () {{
        related_pin : "CK";
        timing_type : rising_edge;
{_delays(CLOCK_TO_OUTPUT, CLOCK_TO_OUTPUT)}      }}
    }}
  }}
}}
"""


def toy_library():
    return read_library(TEXT.encode(), "toy.lib")
