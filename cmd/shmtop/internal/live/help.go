package live

var meanings = [][2]string{
	{titleTotal, "the job's fair share of the node's memory; it adds up over jobs"},
	{titleNeed, "what the job cannot do without; limits and the graph use this"},
	{titleRSS, "what adding up top or ps gives: shared pages once per process"},
	{titleSaves, "what sharing saves: the sum of RSS less the sum of PSS"},
	{titleFullness, "need against the job's limit, or against RAM; ! from 90%"},
	{"≥ ?", "a lower bound, and unknown; open the job to see why"},
}

func helpSections(width int) []section {
	const termWidth = 12
	explain := func(lines []string, term, meaning string) []string {
		for _, line := range wrap(meaning, max(width-termWidth, termWidth)) {
			lines, term = append(lines, accent.Styled(padRight(term, termWidth))+line), ""
		}
		return lines
	}
	var keys, figures []string
	for _, binding := range listedKeys {
		keys = explain(keys, binding.Help().Key, binding.Help().Desc)
	}
	for _, entry := range meanings {
		figures = explain(figures, entry[0], entry[1])
	}
	return []section{titled("Keys", width, keys), titled("Figures", width, figures)}
}
