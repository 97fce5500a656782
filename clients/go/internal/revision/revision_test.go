package revision

import "testing"

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"": "", "0": "", "7": "7", "007": "7", "100000000": "100000000", "4000000123": "4000000123",
		"1844674407370955161599999999": "1844674407370955161599999999",
	} {
		if got, err := Parse(text); err != nil || got.String() != want {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"x", "-1", "+1", "1_0", " 1", "1x00000000", "1844674407370955161600000000"} {
		if _, err := Parse(text); err == nil || !Of(text).IsZero() {
			t.Errorf("%q passed", text)
		}
	}
}

func TestBothSidesOfARevisionKeepTheTag(t *testing.T) {
	const input = 1700000000000000007
	v := Join(4099999123, "")
	if before, after := v.Before(input).String(), v.After(input).String(); before != "170000000000000000700000123" || after != "170000000000000000799999123" {
		t.Errorf("got %s and %s", before, after)
	}
}
